// Package prefix tracks which engines hold which prompt prefixes.
//
// A prompt is cut into blocks, and each block gets a key that hashes the prompt
// up to the block's end. An Index maps keys to the engines that hold them, so
// one walk along a prompt finds its overlap with every engine. Each engine has
// a Cache in the index, fed by the requests routed there and by the engine's
// own reports. A cache that outgrows its bounds drops its oldest unused blocks.
// Nothing here does I/O or is safe for concurrent use.
package prefix

import (
	"math/bits"
	"slices"
)

// Key names a block together with everything before it.
type Key = uint64

// groupSize is how many caches share one table of holders: one for each bit of a mask.
const groupSize = 64

// Index holds the caches of one pool of engines.
type Index struct {
	maxBlocks int
	caches    []*Cache         // by position; nil where free
	clock     uint32           // counts the requests pinned
	live      int              // counts the caches that are not nil
	holders   []*table[uint64] // for each group of positions, a key's holders as a bit mask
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
	if position/groupSize == len(x.holders) {
		x.holders = append(x.holders, &table[uint64]{})
	}

	c := newCache(x, position)
	x.caches[position] = c
	x.live++

	// Each cache's share of the index has shrunk.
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
			n += c.entryOf.len
		}
	}
	return n
}

// Match returns how many leading keys each cache holds, by Cache.Position. It reuses into.
func (x *Index) Match(keys []Key, into []int32) []int32 {
	into = slices.Grow(into[:0], len(x.caches))[:len(x.caches)]
	clear(into)
	for group, holders := range x.holders {
		matchGroup(holders, keys, into[group*groupSize:])
	}
	return into
}

// matchGroup walks the keys once, noting where each cache of a group stops matching.
func matchGroup(holders *table[uint64], keys []Key, into []int32) {
	var matching uint64 // the caches that hold every key so far
	for i, key := range keys {
		if i%warmKeys == 1 { // starting at 1, a new prompt costs only its first key
			holders.warm(keys[i:min(i+warmKeys, len(keys))])
		}

		mask := holders.get(key)
		if i == 0 {
			matching = mask
		}
		setMatched(matching&^mask, i, into)
		matching &= mask
		if matching == 0 {
			return
		}
	}

	setMatched(matching, len(keys), into)
}

// setMatched writes a number of blocks as the result of each cache in the mask.
func setMatched(mask uint64, blocks int, into []int32) {
	for ; mask != 0; mask &= mask - 1 {
		into[bits.TrailingZeros64(mask)] = int32(blocks)
	}
}
