"""The functions that TVM's runtime registers, such as "vm.builtin.copy".

Each module here has a dict `BUILTINS` from name to function. `get_global_func` imports them all
the first time that it is asked for a name which no user has registered.
"""
