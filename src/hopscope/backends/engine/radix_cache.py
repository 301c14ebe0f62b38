"""A radix tree that maps token prefixes to slots of the KV cache pool, with reference counts and LRU eviction."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

SlotIndices = NDArray[np.int64]
_NO_SLOTS: SlotIndices = np.empty(0, np.int64)


@dataclass(eq=False, repr=False)
class RadixNode:
    """A run of tokens that continues its parent's, with one slot per token."""

    parent: "RadixNode"
    tokens: list[Hashable]
    slots: SlotIndices
    children: dict[Hashable, "RadixNode"] = field(default_factory=dict)  # keyed by the child's first token
    reference_count: int = 0


@dataclass(eq=False)
class PrefixHandle:
    """A reference to the prefix that ends at `last_node`. Its `slots` are not evicted until it is released."""

    last_node: RadixNode
    slots: SlotIndices


class RadixCache:
    """Allocates KV cache slots, and keeps unreferenced prefixes cached until their slots are needed.

    Args:
        capacity: The number of slots in the pool.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._root = RadixNode(None, [], _NO_SLOTS, reference_count=1)  # type: ignore[arg-type]
        self._free_slots = np.arange(capacity)[::-1].copy()  # a stack, whose size is `_free_count`
        self._free_count = capacity
        self._evictable_leaves: OrderedDict[RadixNode, None] = OrderedDict()  # least recently used first

    def create_handle(self) -> PrefixHandle:
        """Return a handle to the empty prefix."""
        self._root.reference_count += 1
        return PrefixHandle(self._root, _NO_SLOTS)

    def copy_handle(self, handle: PrefixHandle) -> PrefixHandle:
        """Return another handle to the prefix of `handle`."""
        handle.last_node.reference_count += 1
        return PrefixHandle(handle.last_node, handle.slots)

    def match_prefix(self, handle: PrefixHandle, tokens: list[Hashable]) -> None:
        """Extend `handle` to the longest cached prefix of `tokens`.

        Args:
            handle: It must already refer to a prefix of `tokens`.
            tokens: The whole sequence.
        """
        node = handle.last_node
        position = len(handle.slots)
        matched_slots = []
        while position < len(tokens) and tokens[position] in node.children:
            node = node.children[tokens[position]]
            requested = tokens[position : position + len(node.tokens)]
            if requested != node.tokens:
                node = _split_node(node, _count_common_prefix(requested, node.tokens))
            matched_slots.append(node.slots)
            position += len(node.slots)
        if matched_slots:
            self._move_handle(handle, node, np.concatenate([handle.slots, *matched_slots]))

    def count_cached_tokens(self, tokens: list[Hashable]) -> int:
        """Return the length of the longest cached prefix of `tokens`, without changing the order of eviction."""
        node = self._root
        position = 0
        while position < len(tokens) and tokens[position] in node.children:
            node = node.children[tokens[position]]
            requested = tokens[position : position + len(node.tokens)]
            if requested != node.tokens:
                return position + _count_common_prefix(requested, node.tokens)
            position += len(requested)
        return position

    def insert(self, handle: PrefixHandle, tokens: list[Hashable]) -> None:
        """Extend `handle` with newly allocated slots, which the caller must fill.

        Args:
            handle: A handle that `match_prefix` can't extend further.
            tokens: The tokens to append. `evict` must have freed as many slots.
        """
        self._free_count -= len(tokens)
        slots = self._free_slots[self._free_count : self._free_count + len(tokens)][::-1].copy()
        node = RadixNode(handle.last_node, tokens, slots)
        handle.last_node.children[tokens[0]] = node
        self._move_handle(handle, node, np.concatenate([handle.slots, slots]))

    def release(self, handle: PrefixHandle) -> None:
        """Reset `handle` to the empty prefix. Its former prefix stays cached, and becomes evictable."""
        self._move_handle(handle, self._root, _NO_SLOTS)

    def evict(self, slot_count: int) -> bool:
        """Evict unreferenced prefixes, least recently used first, until enough slots are free.

        Args:
            slot_count: The number of free slots required.

        Returns:
            Whether that many are now free.
        """
        while self._free_count < slot_count and self._evictable_leaves:
            leaf, _ = self._evictable_leaves.popitem(last=False)
            self._free_slots[self._free_count : self._free_count + len(leaf.slots)] = leaf.slots
            self._free_count += len(leaf.slots)
            del leaf.parent.children[leaf.tokens[0]]
            if _is_evictable(leaf.parent):  # it was last used no later than its child, so it is evicted next
                self._evictable_leaves[leaf.parent] = None
                self._evictable_leaves.move_to_end(leaf.parent, last=False)
        return self._free_count >= slot_count

    def _move_handle(self, handle: PrefixHandle, node: RadixNode, slots: SlotIndices) -> None:
        node.reference_count += 1
        self._evictable_leaves.pop(node, None)
        handle.last_node.reference_count -= 1
        if _is_evictable(handle.last_node):
            self._evictable_leaves[handle.last_node] = None
        handle.last_node = node
        handle.slots = slots


def _is_evictable(node: RadixNode) -> bool:
    return not (node.reference_count or node.children)


def _split_node(node: RadixNode, length: int) -> RadixNode:
    """Move the first `length` tokens of `node` into a new parent, and return that parent."""
    new_parent = RadixNode(node.parent, node.tokens[:length], node.slots[:length], {node.tokens[length]: node})
    node.parent.children[node.tokens[0]] = new_parent
    node.parent = new_parent
    node.tokens = node.tokens[length:]
    node.slots = node.slots[length:]
    return new_parent


def _count_common_prefix(first: list[Hashable], second: list[Hashable]) -> int:
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))
