"""Question classification and answer checking.

A linear classifier over sentence embeddings labels each question as factual, opinion or
socializing. Answers go through four stages:

1. `claims`: a second classifier detects factual claims, which are split into sentences.
2. `checker`: full-text search and embedding similarity retrieve related threads.
3. `evidence`, `stance`: similar sentences of other members agree or conflict with each claim.
4. `verdicts`: the evidence is converted to a label, probabilities and a summary.
"""
