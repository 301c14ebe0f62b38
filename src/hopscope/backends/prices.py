"""Look up the price of a model's tokens, in its settings or in LiteLLM's table."""

from hopscope.config import ModelSettings

BATCH_PRICE_FACTOR = 0.5
PRICE_ADVICE = "set input_price and output_price, in dollars per million tokens, or both to 0 for a free server"


def has_declared_price(settings: ModelSettings) -> bool:
    """Return whether the config sets both prices, or declares that the server is free with an explicit 0."""
    declared_names = settings.model_fields_set & {"input_price", "output_price"}
    return len(declared_names) == 2 or (bool(declared_names) and not (settings.input_price or settings.output_price))


def compute_price(settings: ModelSettings, input_tokens: int, output_tokens: int) -> float | None:
    """Compute the price of one request, without the batch discount.

    Args:
        settings: The model. With `litellm`, its transport must have been created, which configures that library.
        input_tokens: The prompt's tokens, images included.
        output_tokens: The completion's tokens, reasoning included.

    Returns:
        The price in dollars, or None if it is unknown.
    """
    if has_declared_price(settings) or settings.has_local_weights:
        return (input_tokens * settings.input_price + output_tokens * settings.output_price) / 1e6
    if settings.backend != "litellm":
        return None
    import litellm

    try:
        prices = litellm.cost_per_token(settings.model, prompt_tokens=input_tokens, completion_tokens=output_tokens)
    except Exception:  # LiteLLM raises the base class for a model that its table lacks
        return None
    return float(sum(prices)) or None  # it gives 0 for every model of some providers
