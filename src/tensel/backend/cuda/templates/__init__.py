"""Loop nests for the computations that tensor cores and shared memory make fast.

Both `matmul` and `attention` describe their `operands`, have `feeds` bring these into `tiles` in
shared memory, and multiply the tiles with a `block_product`. A matmul also chooses among
`tile_sizes`, overlaps fetching with multiplying in a `pipeline`, and reads an image with few
channels through `padded_channels`.
"""
