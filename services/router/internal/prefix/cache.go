package prefix

import "slices"

// Cache is the router's picture of one engine's prefix cache. A block is in it
// while a request in flight uses it, while the engine reports it, or while it is
// among the most recently routed that fit the engine's capacity.
type Cache struct {
	// Capacity is the engine's cache size in tokens. It bounds what is remembered
	// from routed requests; 0 leaves only the index's own bound.
	Capacity int

	index    *Index
	position int
	slotOf   table[int32]
	slots    []slot // slots[0] heads the ring of unpinned blocks: next is the oldest, prev the newest
	free     []int32
	guessed  int  // tokens in blocks that the engine has not reported
	pinned   int  // tokens in blocks that requests in flight use
	full     bool // something has had to make room
	epoch    int  // counts Clear calls, so that older leases release nothing
}

type slot struct {
	key        Key
	prev, next int32
	users      int32
	idleSince  uint32 // the index's clock when it was last unpinned
	tokens     uint16
	reported   bool
	remembered bool
}

// Lease holds the blocks of one request in flight.
type Lease struct {
	slots []int32
	epoch int
}

func newCache(x *Index, position int) *Cache {
	return &Cache{index: x, position: position, slots: make([]slot, 1)}
}

// Position is this cache's place in the result of Index.Match.
func (c *Cache) Position() int { return c.position }

// PinnedTokens is the size of the distinct blocks of the requests in flight.
func (c *Cache) PinnedTokens() int { return c.pinned }

// Users is the number of requests in flight that use a block.
func (c *Cache) Users(key Key) int { return int(c.slots[c.slotOf.get(key)].users) }

// VictimAge is how long the block that would be evicted next has lain unused,
// counted in requests to the whole pool. It is 0 while the cache has room.
func (c *Cache) VictimAge() int {
	if !c.full {
		return 0
	}
	if oldest := c.slots[0].next; oldest != 0 {
		return int(c.index.clock-c.slots[oldest].idleSince) + 1
	}
	return 1
}

// Pin counts a request's blocks as cached until Unpin.
func (c *Cache) Pin(keys []Key, blockTokens int) Lease {
	c.index.clock++
	lease := Lease{slots: make([]int32, len(keys)), epoch: c.epoch}
	for n, key := range keys {
		if n%warmKeys == 0 {
			c.warm(keys[n:min(n+warmKeys, len(keys))])
		}
		i := c.slotFor(key, blockTokens)
		s := &c.slots[i]
		if s.users++; s.users == 1 {
			c.unlink(i)
			c.pinned += int(s.tokens)
		}
		lease.slots[n] = i
	}
	c.trim()
	return lease
}

// Unpin ends a lease. With remember, the blocks stay until newer ones push them
// out, a prompt's tail first. Without, only those known from elsewhere stay.
func (c *Cache) Unpin(lease Lease, remember bool) {
	if lease.epoch != c.epoch {
		return
	}
	for _, i := range slices.Backward(lease.slots) {
		s := &c.slots[i]
		s.remembered = s.remembered || remember
		if s.users--; s.users > 0 {
			continue
		}
		c.pinned -= int(s.tokens)
		if s.reported || s.remembered {
			c.link(i)
		} else {
			c.drop(i)
		}
	}
	c.trim()
}

// Store notes that the engine reports a block as cached.
func (c *Cache) Store(key Key, blockTokens int) {
	i := c.slotFor(key, blockTokens)
	s := &c.slots[i]
	if !s.reported {
		s.reported = true
		c.guessed -= int(s.tokens)
	}
	if s.users == 0 {
		c.unlink(i)
		c.link(i)
	}
	c.trim()
}

// Evict notes that the engine reports a block as gone.
func (c *Cache) Evict(key Key) {
	c.full = true
	i := c.slotOf.get(key)
	s := &c.slots[i]
	switch {
	case i == 0:
	case s.users == 0:
		c.drop(i)
	case s.reported:
		s.reported, s.remembered = false, false
		c.guessed += int(s.tokens)
	}
}

// Clear forgets everything, as after a restart of the engine.
func (c *Cache) Clear() {
	for _, cell := range c.slotOf.cells {
		if cell.value != 0 {
			c.holders().unset(cell.key, c.bit())
		}
	}
	*c = Cache{Capacity: c.Capacity, index: c.index, position: c.position, slots: make([]slot, 1), epoch: c.epoch + 1}
}

func (c *Cache) holders() *table[uint64] { return c.index.holders[c.position/64] }
func (c *Cache) bit() uint64             { return 1 << (c.position % 64) }

// slotFor finds or adds the slot of a key. A new slot is outside the ring.
func (c *Cache) slotFor(key Key, tokens int) int32 {
	at := c.slotOf.at(key)
	if *at != 0 {
		return *at
	}
	if n := len(c.free); n > 0 {
		*at, c.free = c.free[n-1], c.free[:n-1]
	} else {
		*at, c.slots = int32(len(c.slots)), append(c.slots, slot{})
	}
	c.slots[*at] = slot{key: key, prev: *at, next: *at, tokens: uint16(tokens)}
	c.guessed += tokens
	*c.holders().at(key) |= c.bit()
	return *at
}

func (c *Cache) drop(i int32) {
	c.unlink(i)
	s := c.slots[i]
	if !s.reported {
		c.guessed -= int(s.tokens)
	}
	c.slotOf.unset(s.key, -1)
	c.holders().unset(s.key, c.bit())
	c.free = append(c.free, i)
}

// trim drops the oldest unpinned blocks while the cache is over either bound.
func (c *Cache) trim() {
	share := c.index.maxBlocks / max(1, c.index.live)
	for n := 0; c.slots[0].next != 0 && (c.slotOf.len > share || (c.Capacity > 0 && c.guessed > c.Capacity)); n++ {
		if n%warmKeys == 1 {
			c.warmOldest()
		}
		c.drop(c.slots[0].next)
		c.full = true
	}
}

func (c *Cache) warm(keys []Key) {
	c.slotOf.warm(keys)
	c.holders().warm(keys)
}

func (c *Cache) warmOldest() {
	keys := make([]Key, 0, warmKeys)
	for i := c.slots[0].next; i != 0 && len(keys) < warmKeys; i = c.slots[i].next {
		keys = append(keys, c.slots[i].key)
	}
	c.warm(keys)
}

func (c *Cache) link(i int32) {
	newest := c.slots[0].prev
	c.slots[i].idleSince = c.index.clock
	c.slots[i].prev, c.slots[i].next = newest, 0
	c.slots[newest].next, c.slots[0].prev = i, i
}

func (c *Cache) unlink(i int32) {
	s := &c.slots[i]
	c.slots[s.prev].next, c.slots[s.next].prev = s.next, s.prev
	s.prev, s.next = i, i
}
