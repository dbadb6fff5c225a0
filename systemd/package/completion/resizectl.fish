# The program writes its own completion, so the two always match.
resizectl completion fish | source
