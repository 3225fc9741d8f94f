package traffic

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	openChats     = 64
	maxChatBlocks = 96
	// returnShare is the share of requests that go on with an earlier conversation.
	returnShare = 0.5
)

// Generate yields an endless, seeded trace of conversations at a mean rate of
// requests a second. All share a system prompt, and half continue an earlier one.
func Generate(seed uint64, rate float64) iter.Seq[Request] {
	return func(yield func(Request) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		length := func(median float64, most int) int { return min(1+int(median*math.Exp(random.NormFloat64())), most) }
		chats := make([][]uint64, openChats)
		for now := 0.0; ; now += 1000 * random.ExpFloat64() / rate {
			chat, added := &chats[random.IntN(openChats)], length(0.7, 8)
			if len(*chat) == 0 || len(*chat) > maxChatBlocks || random.Float64() > returnShare {
				*chat, added = []uint64{0}, length(6, 64)
			}
			for range added {
				*chat = append(*chat, uint64(random.Uint32())+1)
			}
			request := Request{TimestampMS: math.Round(now), InputTokens: len(*chat) * BlockTokens, OutputTokens: length(100, 1000), Blocks: slices.Clone(*chat)}
			if !yield(request) {
				return
			}
		}
	}
}
