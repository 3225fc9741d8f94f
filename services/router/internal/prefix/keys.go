package prefix

import (
	"math/bits"

	"github.com/zeebo/xxh3"
)

const (
	// TextBlockBytes is the size of a block of a prompt whose tokens are unknown.
	TextBlockBytes = 128
	// TokenBlock is the size of a block of token ids, whatever size the engine's own blocks have.
	TokenBlock = 16
)

// Root is where the keys of a prompt start. Prompts under different models,
// adapters or cache salts share no key.
func Root(model, salt string) Key {
	return xxh3.HashStringSeed(salt, xxh3.HashString(model))
}

// TextKeys returns the keys of the whole blocks of a text.
func TextKeys(root Key, text []byte) []Key {
	keys := make([]Key, len(text)/TextBlockBytes)
	for i := range keys {
		root = xxh3.HashSeed(text[i*TextBlockBytes:(i+1)*TextBlockBytes], root)
		keys[i] = root
	}
	return keys
}

// Chain is a position in a sequence of token ids. It can stop and resume at any
// token, so keys come out the same however an engine has cut the sequence.
type Chain struct {
	state  Key
	filled uint8 // tokens since the last key
}

// NewChain starts a sequence.
func NewChain(root Key) Chain { return Chain{state: root} }

// weights holds an odd number for each place in a block. Summing weighted tokens,
// and mixing only once a block, lets the CPU work on several tokens at a time.
var weights = func() (w [TokenBlock]uint64) {
	for i := range w {
		w[i] = xxh3.Hash([]byte{byte(i)}) | 1
	}
	return w
}()

// Extend moves past the tokens, and appends to keys one key for each block that they complete.
func (c Chain) Extend(tokens []uint32, keys []Key) (Chain, []Key) {
	for len(tokens) > 0 {
		places := weights[c.filled:min(TokenBlock, int(c.filled)+len(tokens))]
		for i, token := range tokens[:len(places)] {
			c.state += uint64(token) * places[i]
		}
		tokens = tokens[len(places):]
		c.filled += uint8(len(places))

		if c.filled == TokenBlock {
			// Folding a 128-bit product mixes every bit of the state into the key.
			high, low := bits.Mul64(c.state^0xa0761d6478bd642f, 0xd6e8feb86659fd93)
			c.state = high ^ low
			c.filled = 0
			keys = append(keys, c.state)
		}
	}
	return c, keys
}
