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
	request := x.request
	adapter := request.Adapter
	if x.offer.Adapter {
		adapter = request.Model
	}

	if tokens := x.tokens(); tokens != nil {
		chain := prefix.NewChain(prefix.Root(adapter, request.Salt))
		head := tokens[:min(len(tokens), maxKeys*prefix.TokenBlock)]
		_, keys := chain.Extend(head, make([]prefix.Key, 0, len(head)/prefix.TokenBlock))
		return decide.Prompt{
			Keys:        keys,
			BlockTokens: prefix.TokenBlock,
			Tokens:      len(tokens),
			// Not every engine names adapters and salts in its events, so those prompts are also remembered here.
			Exact: adapter == "" && request.Salt == "",
		}
	}

	root := prefix.Root(request.Model+"\x00"+adapter, request.Salt)
	head := request.Text[:min(len(request.Text), maxKeys*prefix.TextBlockBytes)]
	blockTokens := x.density.blockTokens()
	return decide.Prompt{
		Keys:        prefix.TextKeys(root, head),
		BlockTokens: blockTokens,
		Tokens:      len(request.Text)*blockTokens/prefix.TextBlockBytes + 1,
	}
}

// tokens returns the prompt's token ids, or nil if they are not needed or not available.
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
type density struct {
	bits atomic.Uint64 // a running mean as a float64, or 0 before the first sample
}

const (
	// usualBlockTokens assumes four bytes a token.
	usualBlockTokens = prefix.TextBlockBytes / 4
	// minSampleBytes keeps out the short prompts, whose count is mostly the chat template.
	minSampleBytes = 2048
	// densityWindow is roughly how many recent samples make up the mean.
	densityWindow = 64
)

func (d *density) get() float64 { return cmp.Or(math.Float64frombits(d.bits.Load()), usualBlockTokens) }

func (d *density) blockTokens() int { return int(math.Round(d.get())) }

// learn takes in an engine's count of a prompt's tokens. It may lose a sample to a concurrent one, which does no harm.
func (d *density) learn(textBytes int, tokens int64) {
	sample := float64(tokens) * prefix.TextBlockBytes / float64(max(1, textBytes))
	plausible := sample >= usualBlockTokens/2 && sample <= prefix.TextBlockBytes
	if textBytes >= minSampleBytes && plausible {
		d.bits.Store(math.Float64bits(d.get() + (sample-d.get())/densityWindow))
	}
}
