package engine

import (
	"container/list"
	"slices"
)

// cache is an engine's KV memory, counted in blocks.
type cache struct {
	capacity int
	pinned   int // blocks in use by running requests, private ones included
	blocks   map[uint64]*block
	idle     list.List // ids of unpinned blocks, the next to be evicted first
}

// block is one block of a prompt.
type block struct {
	users  int           // running requests that use it
	filled bool          // its prefill is done
	idle   *list.Element // its place in cache.idle, or nil while it is pinned
}

func newCache(capacity int) *cache {
	return &cache{capacity: capacity, blocks: map[uint64]*block{}}
}

// hit counts the leading blocks that are already prefilled.
func (c *cache) hit(ids []uint64) int {
	for i, id := range ids {
		if b := c.blocks[id]; b == nil || !b.filled {
			return i
		}
	}
	return len(ids)
}

// fits reports whether a request's blocks could be pinned now. Those that others have pinned take no more room.
func (c *cache) fits(ids []uint64, private int) bool {
	need := private
	for _, id := range ids {
		if b := c.blocks[id]; b == nil || b.users == 0 {
			need++
		}
	}
	return c.pinned+need <= c.capacity
}

// acquire pins a request's blocks and evicts idle ones to make room.
func (c *cache) acquire(ids []uint64, private int, evicted func(uint64)) {
	c.pinned += private
	for _, id := range ids {
		c.pin(id)
	}

	for c.pinned+c.idle.Len() > c.capacity {
		id := c.idle.Remove(c.idle.Front()).(uint64)
		delete(c.blocks, id)
		if evicted != nil {
			evicted(id)
		}
	}
}

// pin adds a user to a block, and adds the block if it is new.
func (c *cache) pin(id uint64) {
	b := c.blocks[id]
	if b == nil {
		b = &block{}
		c.blocks[id] = b
	}
	if b.idle != nil {
		c.idle.Remove(b.idle)
		b.idle = nil
	}

	b.users++
	if b.users == 1 {
		c.pinned++
	}
}

// fill marks blocks as prefilled, so that later requests can hit them.
func (c *cache) fill(ids []uint64, stored func(uint64)) {
	for _, id := range ids {
		b := c.blocks[id]
		if !b.filled && stored != nil {
			stored(id)
		}
		b.filled = true
	}
}

// release unpins from the last block to the first, so that a prompt's tail is evicted before its head.
func (c *cache) release(ids []uint64, private int) {
	c.pinned -= private
	for _, id := range slices.Backward(ids) {
		b := c.blocks[id]
		b.users--
		if b.users > 0 {
			continue
		}

		c.pinned--
		if b.filled {
			b.idle = c.idle.PushBack(id)
		} else {
			delete(c.blocks, id)
		}
	}
}
