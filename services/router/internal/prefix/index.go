// Package prefix tracks which engines hold which prompt prefixes.
//
// A prompt is cut into blocks, and each block gets a key that hashes the prompt
// up to the block's end. An Index maps keys to the engines that hold them, so
// one walk along a prompt finds its overlap with every engine. Each engine has
// a Cache in the index, fed by the requests routed there and by the engine's
// own reports. Nothing here does I/O or is safe for concurrent use.
package prefix

import (
	"math/bits"
	"slices"
)

// Key names a block together with everything before it.
type Key = uint64

// Index holds the caches of one pool of engines.
type Index struct {
	maxBlocks int
	caches    []*Cache // by position; nil where free
	clock     uint32   // counts the requests pinned
	live      int
	holders   []*table[uint64] // one table for each 64 positions: a key's holders as a bit mask
}

// NewIndex returns an index that remembers at most maxBlocks blocks, split
// evenly between its caches. Blocks of requests in flight come on top.
func NewIndex(maxBlocks int) *Index { return &Index{maxBlocks: maxBlocks} }

// Add returns an empty cache at the lowest free position.
func (x *Index) Add() *Cache {
	position := slices.Index(x.caches, nil)
	if position < 0 {
		position = len(x.caches)
		x.caches = append(x.caches, nil)
	}
	if position/64 == len(x.holders) {
		x.holders = append(x.holders, &table[uint64]{})
	}
	c := newCache(x, position)
	x.caches[position] = c
	x.live++
	for _, other := range x.caches {
		if other != nil {
			other.trim()
		}
	}
	return c
}

// Remove empties a cache and frees its position.
func (x *Index) Remove(c *Cache) {
	c.Clear()
	x.caches[c.position] = nil
	x.live--
}

// Blocks is the number of blocks held, summed over the caches.
func (x *Index) Blocks() (n int) {
	for _, c := range x.caches {
		if c != nil {
			n += c.slotOf.len
		}
	}
	return n
}

// Match returns how many leading keys each cache holds, by Cache.Position. It reuses into.
func (x *Index) Match(keys []Key, into []int32) []int32 {
	into = slices.Grow(into[:0], len(x.caches))[:len(x.caches)]
	clear(into)
	for group, holders := range x.holders {
		matchGroup(holders, keys, into[group*64:])
	}
	return into
}

// matchGroup walks the keys once, noting where each of up to 64 caches drops out.
func matchGroup(holders *table[uint64], keys []Key, into []int32) {
	var alive uint64
	for i, key := range keys {
		if i%warmKeys == 1 { // a new prompt costs only its first key
			holders.warm(keys[i:min(i+warmKeys, len(keys))])
		}
		mask := holders.get(key)
		if i == 0 {
			alive = mask
		}
		record(alive&^mask, i, into)
		if alive &= mask; alive == 0 {
			return
		}
	}
	record(alive, len(keys), into)
}

func record(mask uint64, blocks int, into []int32) {
	for ; mask != 0; mask &= mask - 1 {
		into[bits.TrailingZeros64(mask)] = int32(blocks)
	}
}
