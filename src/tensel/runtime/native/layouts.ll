; The structures that all the support code shares. `abi.py` declares the context for Python.

;  0 the weights
;  1 the most threads to use
;  2 the process id
;  3 the lowest address that the stack may reach
;  4 the list of blocks in use
;  5 a list of spare (free) blocks for each kind
;  6 the error record
;  7 the RNG key for the next random draws
;  8 the caller's poll function, and 9 its data
%Context = type { ptr, i64, i64, i64, ptr, [2 x ptr], [10 x i64], i64, ptr, ptr }

; The header of a block of memory, whose data follows at byte 64.
; 0 the reference count
; 1 the capacity in bytes
; 2 the kind: 0 (transient) for arenas and scratch, 1 (lasting) for tensors that may become results
; 3 the next block in its list, and 4 the address of the pointer to this block
; 5 how many bytes are filled, if `tensel_append` made the block, or else -1
; 6 in the reserve, the tick at which the block was put there
%Block = type { i64, i64, i64, ptr, ptr, i64, i64 }
