"""The GraphQL documents that the GitHub connector sends."""

PAGE_INFO_FIELDS = "pageInfo { hasNextPage endCursor }"
AUTHOR_FIELDS = """author {
    __typename login url ... on User { databaseId } ... on Bot { databaseId }
}"""
POST_FIELDS = f"""
    id databaseId url bodyHTML createdAt deletedAt isMinimized upvoteCount {AUTHOR_FIELDS}"""
COMMENT_FIELDS = f"""
    {POST_FIELDS}
    replies(first: 30) {{ {PAGE_INFO_FIELDS} nodes {{ {POST_FIELDS} }} }}"""
DISCUSSION_FIELDS = f"""
    id number url title bodyHTML createdAt updatedAt closed locked {AUTHOR_FIELDS}
    category {{ slug isAnswerable }}
    labels(first: 100) {{ nodes {{ name }} }}
    answer {{ id }}
    answerChosenAt
    comments(first: 30) {{ {PAGE_INFO_FIELDS} nodes {{ {COMMENT_FIELDS} }} }}"""


def _build_repository_query(fields: str, extra_parameters: str = "") -> str:
    return f"""query($owner: String!, $name: String! {extra_parameters}) {{
        repository(owner: $owner, name: $name) {{ hasDiscussionsEnabled isPrivate {fields} }}
    }}"""


def _build_next_page_query(type_name: str, connection_name: str, node_fields: str) -> str:
    return f"""query($id: ID!, $after: String) {{
        node(id: $id) {{ ... on {type_name} {{
            {connection_name}(first: 100, after: $after) {{
                {PAGE_INFO_FIELDS} nodes {{ {node_fields} }}
            }}
        }} }}
    }}"""


DISCUSSION_LIST_QUERY = _build_repository_query(
    f"""discussions(first: $first, after: $after, orderBy: $order) {{
        totalCount {PAGE_INFO_FIELDS} nodes {{ {DISCUSSION_FIELDS} }}
    }}""",
    "$first: Int!, $after: String, $order: DiscussionOrder",
)
DISCUSSION_QUERY = _build_repository_query(
    f"discussion(number: $number) {{ {DISCUSSION_FIELDS} }}", "$number: Int!"
)
CATEGORIES_QUERY = _build_repository_query(
    "discussionCategories(first: 100) { nodes { slug name } }"
)
WRITE_RESTRICTIONS_QUERY = _build_repository_query(
    "isArchived isDisabled isLocked viewerPermission interactionAbility { limit }"
)
NEXT_PAGE_QUERIES = {
    "comments": _build_next_page_query("Discussion", "comments", COMMENT_FIELDS),
    "replies": _build_next_page_query("DiscussionComment", "replies", POST_FIELDS),
}
USER_QUERY = """query($login: String!) {
    user(login: $login) { databaseId status { indicatesLimitedAvailability } }
}"""
RATE_LIMIT_QUERY = "query { rateLimit { limit remaining } }"
ADD_COMMENT_MUTATION = """mutation($id: ID!, $body: String!) {
    addDiscussionComment(input: {discussionId: $id, body: $body}) { comment { id } }
}"""
