"""Slot allocation and eviction in the radix cache."""

from hypothesis import given
from hypothesis import strategies as st

from hopscope.backends.engine.radix_cache import RadixCache


def cache_text(cache, text):
    handle = cache.create_handle()
    cache.match_prefix(handle, list(text))
    matched_count = len(handle.slots)
    if matched_count < len(text) and cache.evict(len(text) - matched_count):
        cache.insert(handle, list(text[matched_count:]))
    cache.release(handle)
    return matched_count


@given(st.lists(st.tuples(st.integers(0, 2), st.text("ab", min_size=1, max_size=6)), max_size=40))
def test_referenced_slot_always_holds_its_prefix(operations):
    cache = RadixCache(12)
    slot_contents = {}
    handles = [cache.create_handle() for _ in range(3)]
    prefixes = [""] * 3
    for handle_index, text in operations:
        handle = handles[handle_index]
        cache.release(handle)
        cache.match_prefix(handle, list(text))
        matched_count = len(handle.slots)
        if matched_count < len(text) and cache.evict(len(text) - matched_count):
            cache.insert(handle, list(text[matched_count:]))
            slot_contents |= {handle.slots[index]: text[: index + 1] for index in range(matched_count, len(text))}
        prefixes[handle_index] = text[: len(handle.slots)]
        for other_handle, prefix in zip(handles, prefixes, strict=True):
            expected = [prefix[: index + 1] for index in range(len(prefix))]
            assert [slot_contents[slot] for slot in other_handle.slots] == expected
    for handle in handles:
        cache.release(handle)
    assert cache.evict(12)


def test_least_recently_used_prefix_is_evicted_first():
    cache = RadixCache(6)
    for text in ("aaa", "bbb", "aaa", "ccc"):
        cache_text(cache, text)
    assert cache_text(cache, "aaa") == 3
    assert cache_text(cache, "bbb") == 0
