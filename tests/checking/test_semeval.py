"""Importing the XML format of SemEval-2019 Task 8."""

import pytest

from threadwise import ThreadwiseError
from threadwise.store import posts
from threadwise.timestamps import format_timestamp

SEMEVAL_XML = """<xml version="1.0">
<Thread THREAD_SEQUENCE="Q1">
  <RelQuestion RELQ_ID="Q1" RELQ_CATEGORY="Cars" RELQ_DATE="2010-08-27 01:38:59"
      RELQ_FACT_LABEL="Factual" RELQ_USERID="U1" RELQ_USERNAME="ann">
    <RelQSubject>Tyres</RelQSubject>
    <RelQBody>Where&amp;#39;s the &lt;b&gt;shop&lt;/b&gt;? [img_assist|nid=1|title=x]</RelQBody>
  </RelQuestion>
  <RelComment RELC_ID="Q1_C1" RELC_DATE="2010-08-27 01:40:05" RELC_FACT_LABEL="NonFactual"
      RELC_USERID="U2" RELC_USERNAME="anonymous"><RelCText>No idea</RelCText></RelComment>
</Thread>
</xml>"""


def test_import_reads_labels_and_strips_markup(forum, tmp_path):
    path = tmp_path / "task.xml"
    path.write_text(SEMEVAL_XML)

    forum.import_(path)

    thread = forum.posts.get_thread("Q1")
    assert (thread.title, thread.body) == ("Tyres", "Where's the shop?")
    assert (thread.category, thread.label) == ("Cars", "factual")
    assert format_timestamp(thread.created) == "2010-08-27T01:38:59Z"
    [answer] = thread.answers
    assert (answer.id, answer.author, answer.label) == ("Q1_C1", None, "nonfactual")
    assert posts.get_members(forum.directory.store, ["U1"])["U1"].name == "ann"


def test_error_for_invalid_date_includes_the_line_of_its_thread(forum, tmp_path):
    path = tmp_path / "task.xml"
    path.write_text(SEMEVAL_XML.replace("2010-08-27 01:40:05", "soon"))
    with pytest.raises(ThreadwiseError, match="line 2: 'soon'"):
        list(forum.read_threads(path))
