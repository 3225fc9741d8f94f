package decide

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

// bench is a pool with a clock of its own.
type bench struct {
	*Pool
	now      time.Duration
	released []*Request
}

func newBench(policy string, engines int, seed uint64) *bench {
	named, err := PolicyNamed(policy)
	if err != nil {
		panic(err)
	}
	b := &bench{Pool: NewPool(named, seed, 4_000_000)}
	for id := range engines {
		b.Add(id).Available = true
	}
	return b
}

// prompt has blocks of 100 tokens. Those of one document share a prefix.
func prompt(document uint64, tokens int) Prompt {
	p := Prompt{BlockTokens: 100, Tokens: tokens}
	for i := range uint64(tokens / 100) {
		p.Keys = append(p.Keys, document<<32+i)
	}
	return p
}

// send submits a streamed request, and lets any pause for a burst pass.
func (b *bench) send(p Prompt) *Request {
	r := b.submit(&Request{Prompt: p, Streamed: true})
	if r.Decision.Held == HoldBurst {
		b.advance(10 * time.Millisecond)
	}
	return r
}

func (b *bench) submit(r *Request) *Request {
	r.OnRelease = func() { b.released = append(b.released, r) }
	b.Submit(r, b.now)
	b.Dispatch(b.now)
	return r
}

func (b *bench) advance(d time.Duration) {
	b.now += d
	b.Dispatch(b.now)
}

func (b *bench) firstToken(r *Request) {
	b.now = max(b.now, r.Decision.ReleasedAt+time.Duration(r.charged)*time.Millisecond/16)
	b.FirstToken(r, b.now)
	b.Dispatch(b.now)
}

func TestShortestWaitingPromptGoesFirst(t *testing.T) {
	b := newBench("default", 1, 1)
	running, long, short := b.send(prompt(1, 8000)), b.send(prompt(2, 20_000)), b.send(prompt(3, 1000))
	require.Equal(t, []*Request{running}, b.released)
	assert.Equal(t, HoldPrefill, long.Decision.Held)
	b.firstToken(running)
	b.firstToken(short)
	assert.Equal(t, []*Request{running, short, long}, b.released)
}

func TestLongPromptIsNotStarvedByShortOnes(t *testing.T) {
	b := newBench("default", 1, 1)
	b.send(prompt(1, 1000))
	long := b.send(prompt(2, 20_000))
	for i := 0; long.Decision.Engine == nil; i++ {
		b.send(prompt(uint64(10+i), 1000))
		b.firstToken(b.released[i])
	}
	assert.Greater(t, len(b.released), 10)
	assert.Less(t, long.Decision.ReleasedAt, 4*time.Second)
}

func TestNothingIsHeldForEver(t *testing.T) {
	b := newBench("default", 1, 1)
	b.send(prompt(1, 2_000_000))
	held := b.send(prompt(2, 1000))
	for wake := b.Dispatch(b.now); wake > 0; wake = b.Dispatch(b.now) {
		b.now = wake
	}
	assert.InDelta(t, maxHold, held.Decision.ReleasedAt, float64(matchLife))
}

func TestBurstOfShortPromptsIsBatched(t *testing.T) {
	b := newBench("default", 1, 1)
	for i := range uint64(200) {
		b.send(prompt(i, 50))
	}
	assert.Greater(t, len(b.released), 150, "one at a time, each would pay for a step")
}

func TestUnstreamedRequestsNeitherWaitNorAreWaitedFor(t *testing.T) {
	b := newBench("default", 1, 1)
	for i := range uint64(50) {
		assert.NotNil(t, b.submit(&Request{Prompt: prompt(i, 30_000)}).Decision.Engine)
	}
	assert.NotNil(t, b.send(prompt(99, 1000)).Decision.Engine)
}

func TestSharedSystemPromptSpreads(t *testing.T) {
	for _, streamed := range []bool{true, false} {
		b := newBench("default", 4, 1)
		for range 200 {
			p := prompt(1, 8000)
			p.Tokens += 50
			r := b.submit(&Request{Prompt: p, Streamed: streamed})
			b.advance(100 * time.Millisecond)
			if streamed && r.Decision.Engine != nil {
				b.firstToken(r)
			}
		}
		for _, e := range b.engines {
			assert.Greater(t, e.InFlight(), 30, "streamed: %v", streamed)
		}
	}
}

func TestThrottledAndSlowEnginesAreAvoided(t *testing.T) {
	b := newBench("default", 2, 1)
	b.engines[0].Slowdown = 1.5
	r := b.send(prompt(1, 1000))
	assert.Equal(t, 1, r.Decision.Engine.ID)
	assert.True(t, r.Decision.Candidates[1].Throttled)

	b = newBench("default", 2, 1)
	chosen := [2]int{}
	for i := range uint64(40) {
		r := b.send(prompt(i, 8000))
		chosen[r.Decision.Engine.ID]++
		b.now += []time.Duration{2 * time.Second, 500 * time.Millisecond}[r.Decision.Engine.ID]
		b.FirstToken(r, b.now)
		b.Finish(r, true, b.now)
	}
	assert.Less(t, chosen[0], 6, "its pace has been learned")
}

func TestReplicasDoNotAllRushOneEngine(t *testing.T) {
	chosen := make([]int, 4)
	for replica := range uint64(100) {
		b := newBench("default", 4, replica)
		for id, load := range []Load{{Running: 9}, {Running: 10}, {Running: 10}, {Running: 10, Waiting: 30}} {
			b.engines[id].Observe(load)
		}
		chosen[b.send(prompt(replica, 1000)).Decision.Engine.ID]++
	}
	assert.Less(t, slices.Max(chosen), 60)
	assert.Zero(t, chosen[3], "what other routers have queued counts")
}

func TestPublishedRulesScoreAsPublished(t *testing.T) {
	// Engine 0 has two requests with no first token: 1,000 tokens of the prompt, and 500 of another. Engine 1 is idle.
	for policy, want := range map[string][2]float64{
		"least-requests": {2, 0},
		"sglang":         {0.5, 1},
		"llm-d":          {2 + 2*0.25 + 3*0.5, 3},
		"dynamo":         {(1500+1000)/100 + 25, 20 + 20},
		"lmetric":        {(1500 + 1000) * 3, 2000},
	} {
		b := newBench(policy, 2, 1)
		b.engines[1].Available = false
		b.send(prompt(1, 1000))
		b.send(prompt(2, 500))
		b.engines[1].Available = true
		b.engines[0].Observe(Load{Waiting: 1, Running: 1, CacheUsed: 0.25})
		var got [2]float64
		for _, c := range b.send(prompt(1, 2000)).Decision.Candidates {
			got[c.Engine.ID] = c.Score
		}
		assert.Equal(t, want, got, policy)
	}
}

func TestEveryRequestIsReleasedOnceAndLeavesNothingBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := newBench(rapid.SampledFrom(PolicyNames()).Draw(t, "policy"), 3, 1)
		b.engines[0].Limit = 1
		var all []*Request
		some := func(t *rapid.T) *Request {
			if len(all) == 0 {
				t.Skip()
			}
			return all[rapid.IntRange(0, len(all)-1).Draw(t, "request")]
		}
		limited := b.engines[0]
		t.Repeat(map[string]func(*rapid.T){
			"submit": func(t *rapid.T) {
				p := prompt(rapid.Uint64Range(0, 3).Draw(t, "document"), rapid.IntRange(0, 9000).Draw(t, "tokens"))
				all = append(all, b.submit(&Request{Prompt: p, Streamed: rapid.Bool().Draw(t, "streamed"), Prefilled: rapid.Bool().Draw(t, "prefilled")}))
			},
			"first token": func(t *rapid.T) { b.FirstToken(some(t), b.now) },
			"finish":      func(t *rapid.T) { b.Finish(some(t), rapid.Bool().Draw(t, "served"), b.now) },
			"wait":        func(t *rapid.T) { b.advance(time.Duration(rapid.IntRange(0, 500).Draw(t, "ms")) * time.Millisecond) },
			"toggle": func(t *rapid.T) {
				b.engines[rapid.IntRange(0, 2).Draw(t, "engine")].Available = rapid.Bool().Draw(t, "up")
			},
			"replace": func(*rapid.T) { b.Remove(b.engines[2]); b.Add(9).Available = true },
			"":        func(t *rapid.T) { require.LessOrEqual(t, limited.InFlight(), 1) },
		})
		seen := map[*Request]bool{}
		for _, r := range b.released {
			require.False(t, seen[r])
			require.GreaterOrEqual(t, r.Decision.BestBlocks, r.Decision.SelectedBlocks)
			seen[r] = true
		}
		for _, r := range all {
			b.Finish(r, true, b.now)
		}
		require.Zero(t, b.Waiting())
		for _, e := range b.engines {
			require.Equal(t, []int{0, 0, 0, 0}, []int{e.InFlight(), e.context, len(e.prefills), e.cache.PinnedTokens()})
		}
	})
}

// BenchmarkDecision32kTokens64Workers times all that the router does for one request, from token ids to its end,
// with a full index. Every prompt starts with the same 2,048 tokens.
func BenchmarkDecision32kTokens64Workers(b *testing.B) {
	for _, c := range []struct {
		name      string
		documents uint32
	}{{"cached", 256}, {"new", 1 << 31}} {
		b.Run(c.name, func(b *testing.B) {
			pool, random, tokens := newBench("default", 64, 1), rand.New(rand.NewPCG(1, 2)), make([]uint32, 32768)
			for _, e := range pool.engines {
				e.Cache().Capacity = 512 << 10
			}
			request := func() {
				tokens[2048] = random.Uint32N(c.documents)
				_, keys := prefix.NewChain(0).Extend(tokens, make([]prefix.Key, 0, len(tokens)/prefix.TokenBlock))
				r := pool.submit(&Request{Prompt: Prompt{Keys: keys, BlockTokens: prefix.TokenBlock, Tokens: len(tokens)}})
				pool.now += time.Second
				if len(pool.released) > 128 {
					pool.Finish(pool.released[0], true, pool.now)
					pool.released = pool.released[1:]
				}
				if r.Decision.Eligible != 64 {
					b.Fatal("the request was not placed")
				}
			}
			for range 3000 {
				request()
			}
			b.ReportAllocs()
			for b.Loop() {
				request()
			}
			b.ReportMetric(float64(pool.IndexBlocks()), "blocks")
		})
	}
}
