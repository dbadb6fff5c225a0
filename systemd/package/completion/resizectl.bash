# The program writes its own completion, so the two always match.
eval "$(resizectl completion bash)"
