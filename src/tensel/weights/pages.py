"""What both a key-value cache's owner and its operators, in `paged_attention`, need to know."""

# The positions in a page.
PAGE = 64
