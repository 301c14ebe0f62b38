"""The client for models on a server: vLLM, llama-server, any OpenAI-compatible API, and the providers of LiteLLM."""
