package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// request submits a prompt of whole blocks of 4,096 tokens.
func request(t *testing.T, e *Engine, output int, blocks ...uint64) *Request {
	r := &Request{Blocks: blocks, InputTokens: 4096 * len(blocks), OutputTokens: output}
	require.NoError(t, e.Submit(r))
	return r
}

// steps runs the engine until it is idle, and returns the length of each step.
func steps(e *Engine) (lengths []time.Duration) {
	for length := e.Step(); length > 0; length = e.Step() {
		e.EndStep()
		lengths = append(lengths, length)
	}
	return lengths
}

func TestStepsChunkThePrefillAndThenDecode(t *testing.T) {
	e := New(16, 4096)
	request(t, e, 2, 1, 2, 3)
	second := request(t, e, 1, 1, 9)
	full := 7*time.Millisecond + 512*time.Millisecond
	assert.Equal(t, []time.Duration{full, full, 263*time.Millisecond + 12289*40*time.Nanosecond}, steps(e))
	assert.Zero(t, second.CachedTokens, "the shared block was not prefilled when it was admitted")

	again := request(t, e, 1, 1, 2, 3)
	assert.Equal(t, []time.Duration{7*time.Millisecond + time.Millisecond/16}, steps(e))
	assert.Equal(t, again.InputTokens-1, again.CachedTokens)
}

func TestEvictsTheOldestRequestsTailFirst(t *testing.T) {
	e := New(5, 4096)
	var evicted []uint64
	e.OnEvicted = func(id uint64) { evicted = append(evicted, id) }
	request(t, e, 1, 1, 2, 3)
	waits := request(t, e, 1, 4, 5, 6)

	for range 2 {
		e.Step()
		waiting, _, pinned := e.Load()
		assert.Equal(t, 1, waiting)
		assert.Equal(t, 0.8, pinned)
		e.EndStep()
	}

	steps(e)
	assert.True(t, waits.Done())
	assert.Equal(t, []uint64{3, 2}, evicted)
	assert.Error(t, e.Submit(&Request{InputTokens: 1, OutputTokens: 5 * 4096}))
}

func TestCancelFreesTheCacheAndLeavesNoHit(t *testing.T) {
	e := New(8, 4096)
	r := request(t, e, 5, 1, 2, 3)
	e.Step()
	e.Cancel(r)
	e.EndStep()

	_, running, pinned := e.Load()
	assert.Zero(t, running)
	assert.Zero(t, pinned)

	again := request(t, e, 1, 1, 2, 3)
	steps(e)
	assert.Zero(t, again.CachedTokens)
}
