package kvevents

import (
	"strings"

	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

// maxMirrorBlocks bounds the engine's blocks that one mirror tracks.
const maxMirrorBlocks = 2 << 20

// Update is what a batch did to the cache. Cleared comes before the changes.
type Update struct {
	Cleared bool
	Changes []Change
	// Complete says that every block in the engine's cache is known. Otherwise the
	// router should go on learning from its own requests as well.
	Complete bool
}

// Change is one key entering or leaving the cache.
type Change struct {
	Key    prefix.Key
	Stored bool
}

// mirror maps an engine's block hashes to router keys, which derive from the token ids.
type mirror struct {
	blocks   map[uint64]engineBlock // by the engine's hash
	complete bool                   // as in Update
	update   Update                 // what has changed since the last take
}

// engineBlock is one of the engine's blocks, which need not have the size of the router's.
type engineBlock struct {
	end  prefix.Chain // where the next block's keys go on from
	keys []prefix.Key // the router's blocks that end within this one
}

// reset empties the mirror. Complete says that the engine's cache is empty too.
func (m *mirror) reset(complete bool) {
	m.blocks = map[uint64]engineBlock{}
	m.complete = complete
	m.update = Update{Cleared: true}
}

// take returns what has changed since the last call.
func (m *mirror) take() Update {
	update := m.update
	update.Complete = m.complete
	m.update = Update{}
	return update
}

func (m *mirror) apply(e Event) {
	switch {
	case e.Kind == AllBlocksCleared:
		m.reset(true)
	case e.Group != 0 || (e.Medium != "" && !strings.EqualFold(e.Medium, "GPU")):
		// A copy in another tier or group neither adds a block nor takes one away.
	case e.Kind == BlockStored:
		m.store(e)
	case e.Kind == BlockRemoved:
		for _, hash := range e.Hashes {
			m.note(m.blocks[hash].keys, false)
			delete(m.blocks, hash)
		}
	}
}

// store adds an event's blocks. If it cannot derive their keys or has no room, the mirror becomes incomplete.
func (m *mirror) store(e Event) {
	parent, parentKnown := m.blocks[e.Parent]
	if e.Parent == 0 {
		parent = engineBlock{end: prefix.NewChain(prefix.Root(e.Adapter, e.Salt))}
		parentKnown = true
	}

	// Only the last block may be short. With any other count, the tokens cannot be assigned to the blocks.
	tokensFit := e.BlockSize > 0 && len(e.Tokens) > 0 && (len(e.Tokens)-1)/e.BlockSize == len(e.Hashes)-1
	if !parentKnown || !tokensFit || len(m.blocks)+len(e.Hashes) > maxMirrorBlocks {
		m.complete = false
		return
	}

	block := parent
	tokens := e.Tokens
	for _, hash := range e.Hashes {
		size := min(e.BlockSize, len(tokens))
		block.end, block.keys = block.end.Extend(tokens[:size], nil)
		tokens = tokens[size:]

		m.blocks[hash] = block
		m.note(block.keys, true)
	}
}

// note adds changes to the pending update.
func (m *mirror) note(keys []prefix.Key, stored bool) {
	for _, key := range keys {
		m.update.Changes = append(m.update.Changes, Change{Key: key, Stored: stored})
	}
}
