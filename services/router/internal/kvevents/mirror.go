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
	// Whole says that every block in the engine's cache is known. Otherwise the
	// router should go on learning from its own requests as well.
	Whole bool
}

// Change is one key entering or leaving the cache.
type Change struct {
	Key    prefix.Key
	Stored bool
}

// mirror maps an engine's block hashes to router keys, which derive from the token ids.
type mirror struct {
	blocks map[uint64]mirrored
	whole  bool
	update Update
}

type mirrored struct {
	end  prefix.Chain
	keys []prefix.Key
}

// reset empties the mirror. Whole says that the engine's cache is empty too.
func (m *mirror) reset(whole bool) {
	m.blocks, m.whole, m.update = map[uint64]mirrored{}, whole, Update{Cleared: true}
}

// take returns what has changed since the last call.
func (m *mirror) take() Update {
	update := m.update
	update.Whole, m.update = m.whole, Update{}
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

func (m *mirror) store(e Event) {
	parent, known := m.blocks[e.Parent]
	if e.Parent == 0 {
		parent, known = mirrored{end: prefix.NewChain(prefix.Root(e.Adapter, e.Salt))}, true
	}
	// Only the last block may be short. Any other count means that the tokens cannot be placed.
	placed := e.BlockSize > 0 && len(e.Tokens) > 0 && (len(e.Tokens)-1)/e.BlockSize == len(e.Hashes)-1
	if !known || !placed || len(m.blocks)+len(e.Hashes) > maxMirrorBlocks {
		m.whole = false
		return
	}
	block, tokens := parent, e.Tokens
	for _, hash := range e.Hashes {
		size := min(e.BlockSize, len(tokens))
		block.end, block.keys = block.end.Extend(tokens[:size], nil)
		m.blocks[hash], tokens = block, tokens[size:]
		m.note(block.keys, true)
	}
}

func (m *mirror) note(keys []prefix.Key, stored bool) {
	for _, key := range keys {
		m.update.Changes = append(m.update.Changes, Change{Key: key, Stored: stored})
	}
}
