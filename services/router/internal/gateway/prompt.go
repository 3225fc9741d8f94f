package gateway

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

const (
	tokenizeTimeout = time.Second
	// maxKeys bounds the blocks of one prompt that are looked up and remembered.
	maxKeys = 1 << 16
)

// describePrompt keys the prompt by its token ids where those can be matched
// with engines' KV events, and otherwise by its text.
func (x *exchange) describePrompt() decide.Prompt {
	r := x.request
	adapter := r.Adapter
	if x.offer.Adapter {
		adapter = r.Model
	}
	if tokens := x.tokens(); tokens != nil {
		chain := prefix.NewChain(prefix.Root(adapter, r.Salt))
		head := tokens[:min(len(tokens), maxKeys*prefix.TokenBlock)]
		_, keys := chain.Extend(head, make([]prefix.Key, 0, len(head)/prefix.TokenBlock))
		// Not every engine names adapters and salts in its events, so those prompts are also remembered here.
		return decide.Prompt{Keys: keys, BlockTokens: prefix.TokenBlock, Tokens: len(tokens), Exact: adapter == "" && r.Salt == ""}
	}
	blockTokens := x.density.blockTokens()
	return decide.Prompt{
		Keys:        prefix.TextKeys(prefix.Root(r.Model+"\x00"+adapter, r.Salt), r.Text[:min(len(r.Text), maxKeys*prefix.TextBlockBytes)]),
		BlockTokens: blockTokens, Tokens: len(r.Text)*blockTokens/prefix.TextBlockBytes + 1,
	}
}

// tokens returns the prompt's token ids, or nil if they are not needed or not to be had.
func (x *exchange) tokens() []uint32 {
	worker := x.offer.Tokenizer()
	if x.request.Tokens != nil || worker == nil {
		return x.request.Tokens
	}
	body := x.request.TokenizeBody()
	if body == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(x.r.Context(), tokenizeTimeout)
	defer cancel()
	tokens, err := worker.Client.Tokenize(ctx, body, x.forwardedHeader().Get("Authorization"))
	if err != nil && x.r.Context().Err() == nil {
		x.metrics.tokenizeFailures.Inc()
		x.Log.Debug("cannot tokenize; matching the prompt by its text", "worker", worker.Name, "error", err)
	}
	return tokens
}

// density learns how many tokens a block of text holds, from the engines' counts.
type density struct{ bits atomic.Uint64 }

const (
	usualBlockTokens = prefix.TextBlockBytes / 4
	// minSampleBytes keeps out the short prompts, whose count is mostly the chat template.
	minSampleBytes = 2048
)

func (d *density) get() float64 { return cmp.Or(math.Float64frombits(d.bits.Load()), usualBlockTokens) }

func (d *density) blockTokens() int { return int(math.Round(d.get())) }

// learn may lose a sample to a concurrent one, which does no harm.
func (d *density) learn(textBytes int, tokens int64) {
	sample := float64(tokens) * prefix.TextBlockBytes / float64(max(1, textBytes))
	if textBytes >= minSampleBytes && sample >= usualBlockTokens/2 && sample <= prefix.TextBlockBytes {
		d.bits.Store(math.Float64bits(d.get() + (sample-d.get())/64))
	}
}
