package kvevents

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/services/router/internal/prefix"
)

// list and object spell msgpack's arrays and maps, whose values have mixed types.
type (
	list   = []any
	object = map[string]any
)

// batch encodes events as an engine does: a time, the events and a rank.
func batch(events ...any) []byte {
	payload, err := msgpack.Marshal(list{1.5, events, 0})
	if err != nil {
		panic(err)
	}
	return payload
}

func tokens(from, n int) (ids []uint32) {
	for i := range n {
		ids = append(ids, uint32(from+i))
	}
	return ids
}

// stored is block n of one long prompt. Its hash is n+1.
func stored(n int) list { return list{BlockStored, list{n + 1}, n, tokens(16*n, 16), 16, nil, "GPU"} }

// keysOf returns the router's keys for the first n tokens of that prompt.
func keysOf(adapter, salt string, n int) []prefix.Key {
	_, keys := prefix.NewChain(prefix.Root(adapter, salt)).Extend(tokens(0, n), nil)
	return keys
}

func TestDecodesBothEncodings(t *testing.T) {
	want := []Event{
		{
			Kind:      BlockStored,
			Hashes:    []uint64{math.MaxUint64, 2},
			Tokens:    []uint32{7, 8},
			BlockSize: 1,
			Adapter:   "sql",
			Salt:      "pepper",
			Medium:    "GPU",
		},
		{Kind: BlockRemoved, Hashes: []uint64{2}, Medium: "CPU"},
		{Kind: AllBlocksCleared},
	}

	extra := list{list{"sql", list{"image", 3}, "pepper"}, list{"sql"}}
	asArrays := batch(
		list{BlockStored, list{-1, 2}, nil, list{7, 8}, 1, 4, "GPU", "sql", extra, 0, object{"later": 1}},
		list{BlockRemoved, list{2}, "CPU"},
		list{AllBlocksCleared},
	)
	asMaps := batch(
		object{
			"type":              BlockStored,
			"block_hashes":      list{uint64(math.MaxUint64), 2},
			"parent_block_hash": 0,
			"token_ids":         list{7, 8},
			"block_size":        1,
			"medium":            "GPU",
			"lora_id":           4,
			"lora_name":         "sql",
			"extra_keys":        extra,
			"later":             list{1},
		},
		object{"type": BlockRemoved, "block_hashes": list{2}, "medium": "CPU"},
		object{"type": AllBlocksCleared},
	)

	for _, payload := range [][]byte{asArrays, asMaps} {
		got, err := Decode(payload)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestDamagedPayloadsAreErrors(t *testing.T) {
	whole := batch(stored(0))
	for cut := range len(whole) - 1 { // the last byte is the optional rank
		_, err := Decode(whole[:cut])
		require.Error(t, err)
	}

	for _, payload := range [][]byte{
		{0x92, 0, 0xdd, 0xff, 0xff, 0xff, 0xff},                    // claims four billion events
		append([]byte{0x92}, bytes.Repeat([]byte{0x91}, 1<<20)...), // arrays nested a million deep
		batch(7),
		batch(object{}),
	} {
		_, err := Decode(payload)
		require.Error(t, err)
	}

	// Whichever byte is changed, the feed neither panics nor gains more than the one block.
	rapid.Check(t, func(t *rapid.T) {
		payload := slices.Clone(whole)
		payload[rapid.IntRange(0, len(whole)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		f, cache := newFeed()
		f.applyBatch(0, payload)
		require.LessOrEqual(t, len(cache.keys), 1)
	})
}

// TestCapturedPayloadsDecode reads each *.msgpack in the folder that
// GPUYARD_TEST_KV_PAYLOADS names, or else one of its own.
func TestCapturedPayloadsDecode(t *testing.T) {
	folder := os.Getenv("GPUYARD_TEST_KV_PAYLOADS")
	if folder == "" {
		folder = t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(folder, "own.msgpack"), batch(stored(0)), 0o600))
	}
	paths, _ := filepath.Glob(filepath.Join(folder, "*.msgpack"))
	require.NotEmpty(t, paths)

	for _, path := range paths {
		payload, err := os.ReadFile(path)
		require.NoError(t, err)
		events, err := Decode(payload)
		require.NoError(t, err, path)
		require.NotEmpty(t, events, path)

		for _, e := range events {
			t.Logf("%s: %s, %d blocks, %d tokens, adapter %q, salt %q",
				filepath.Base(path), e.Kind, len(e.Hashes), len(e.Tokens), e.Adapter, e.Salt)
			assert.Contains(t, []string{BlockStored, BlockRemoved, AllBlocksCleared}, e.Kind)
			if e.Kind == BlockStored {
				assert.Len(t, e.Tokens, len(e.Hashes)*e.BlockSize, path)
			}
		}
	}
}

// reportedCache collects what a feed has told its owner.
type reportedCache struct {
	mu       sync.Mutex
	keys     map[prefix.Key]bool
	complete bool
	problems []string
}

func newFeed() (*Feed, *reportedCache) {
	cache := &reportedCache{keys: map[prefix.Key]bool{}}
	f := &Feed{Apply: cache.apply, Problem: cache.problem}
	f.mirror.reset(false)
	return f, cache
}

func (c *reportedCache) problem(kind string, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.problems = append(c.problems, kind)
}

func (c *reportedCache) apply(update Update) {
	c.mu.Lock()
	defer c.mu.Unlock()

	c.complete = update.Complete
	if update.Cleared {
		clear(c.keys)
	}
	for _, change := range update.Changes {
		if change.Stored {
			c.keys[change.Key] = true
		} else {
			delete(c.keys, change.Key)
		}
	}
}

// holdsOnly reports whether the cache has these keys and no others.
func (c *reportedCache) holdsOnly(keys ...prefix.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()

	for _, key := range keys {
		if !c.keys[key] {
			return false
		}
	}
	return len(keys) == len(c.keys)
}

func (c *reportedCache) empty() bool { return c.holdsOnly() }

func TestKeysDeriveFromTokensWhateverTheBlockSize(t *testing.T) {
	for _, size := range []int{1, 16, 24, 48} {
		f, cache := newFeed()
		for n := range 96 / size {
			var parent []byte
			if n > 0 {
				parent = []byte{byte(n - 1), 0xaa}
			}
			hash := []byte{byte(n), 0xaa}
			f.applyBatch(uint64(n), batch(list{BlockStored, list{hash}, parent, tokens(n*size, size), size}))
		}
		assert.True(t, cache.holdsOnly(keysOf("", "", 96)...) && cache.complete, "block size %d", size)
	}

	f, cache := newFeed()
	f.applyBatch(0, batch(append(stored(0), "sql", list{list{"sql", "pepper"}})))
	assert.True(t, cache.holdsOnly(keysOf("sql", "pepper", 16)...))
}

func TestRemovalsGapsAndRestarts(t *testing.T) {
	f, cache := newFeed()
	keys := keysOf("", "", 48)
	receive := func(sequence uint64, events ...any) { f.receive(t.Context(), sequence, batch(events...)) }

	receive(0, stored(0), stored(1), stored(2))
	receive(1, list{BlockRemoved, list{1}}, list{BlockRemoved, list{2}, "CPU"})
	assert.True(t, cache.holdsOnly(keys[1], keys[2]),
		"a parent may go before its children, and another tier's copy does not count")

	receive(2, list{BlockRemoved, list{3}}, stored(0))
	assert.True(t, cache.holdsOnly(keys[0], keys[1]) && cache.complete)

	receive(9, stored(2))
	assert.True(t, cache.empty() && !cache.complete, "a gap may hide any removal")

	receive(10, stored(0), stored(1))
	receive(0, stored(0))
	assert.True(t, cache.holdsOnly(keys[0]) && cache.complete, "a restart")

	receive(1, 7)
	assert.True(t, cache.empty() && !cache.complete, "a batch that cannot be read is a gap")

	receive(2, stored(0), list{AllBlocksCleared})
	assert.True(t, cache.empty() && cache.complete)
	assert.Equal(t, []string{ProblemGap, ProblemRestart, ProblemEncoding}, cache.problems)
}

func frame(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

func run(t *testing.T, f *Feed) {
	testkit.Go(t, func(ctx context.Context) error {
		f.Run(ctx)
		return nil
	})
}

// publishUntil repeats a batch, since a subscriber misses what is sent before it has joined.
func publishUntil(t *testing.T, publisher zmq4.Socket, sequence uint64, event list, done func() bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		if done() {
			return true
		}
		_ = publisher.SendMulti(zmq4.NewMsgFrom(nil, frame(sequence), batch(event)))
		return false
	}, testkit.Patience, 50*time.Millisecond)
}

// serveReplays answers each request for a replay as an engine does that has sent batches 0 to 2.
func serveReplays(ctx context.Context, replayer zmq4.Socket) {
	for {
		request, err := replayer.Recv()
		if err != nil && ctx.Err() != nil {
			return
		}
		if len(request.Frames) != 3 {
			continue
		}

		peer := request.Frames[0]
		for n := binary.BigEndian.Uint64(request.Frames[2]); n <= 2; n++ {
			_ = replayer.SendMulti(zmq4.NewMsgFrom(peer, nil, frame(n), batch(stored(int(n)))))
		}
		_ = replayer.SendMulti(zmq4.NewMsgFrom(peer, nil, frame(math.MaxUint64), nil))
	}
}

func TestLateSubscriberCatchesUpByReplay(t *testing.T) {
	t.Parallel()
	publisher := zmq4.NewPub(t.Context())
	defer publisher.Close()
	require.NoError(t, publisher.Listen("tcp://127.0.0.1:0"))

	replayer := zmq4.NewRouter(t.Context())
	defer replayer.Close()
	require.NoError(t, replayer.Listen("tcp://127.0.0.1:0"))
	go serveReplays(t.Context(), replayer)

	f, cache := newFeed()
	f.Dial = "tcp://" + publisher.Addr().String()
	f.Replay = "tcp://" + replayer.Addr().String()
	run(t, f)
	publishUntil(t, publisher, 2, stored(2), func() bool { return cache.holdsOnly(keysOf("", "", 48)...) })
}

func TestLostPublisherEmptiesTheCacheAndIsFoundAgain(t *testing.T) {
	t.Parallel()
	for _, routerListens := range []bool{false, true} {
		f, cache := newFeed()
		endpoint := "tcp://" + testkit.FreeAddress(t)
		if routerListens {
			f.Listen = endpoint
		} else {
			f.Dial = endpoint
		}
		run(t, f)

		for range 2 {
			publisher := zmq4.NewPub(t.Context(), zmq4.WithDialerMaxRetries(-1))
			open := publisher.Listen
			if routerListens {
				open = publisher.Dial
			}
			require.NoError(t, open(endpoint))
			publishUntil(t, publisher, 0, stored(0), func() bool { return cache.holdsOnly(keysOf("", "", 16)...) })

			_ = publisher.Close()
			require.Eventually(t, cache.empty, testkit.Patience, 10*time.Millisecond)
		}
	}
}
