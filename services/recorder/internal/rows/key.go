package rows

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"

	"github.com/gpuyard/gpuyard/internal/optional"
)

// hasher derives the key of a device or a holding from its names, so that every recorder agrees on the key without
// asking the database. Stored keys depend on it, so it must not change.
type hasher struct {
	content []byte // memory for the next sum
}

func (h *hasher) sum(index *int64, simulated, imported bool, names ...string) int64 {
	flags := bit(simulated) | bit(imported)<<1 | bit(index != nil)<<2
	content := append(h.content[:0], flags)
	content = binary.AppendVarint(content, optional.OrZero(index))
	for _, name := range names {
		content = binary.AppendUvarint(content, uint64(len(name)))
		content = append(content, name...)
	}

	h.content = content
	return int64(xxh3.Hash(content))
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}
