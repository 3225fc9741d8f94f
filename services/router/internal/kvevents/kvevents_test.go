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

type (
	list   = []any
	object = map[string]any
)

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

func keysOf(adapter, salt string, n int) []prefix.Key {
	_, keys := prefix.NewChain(prefix.Root(adapter, salt)).Extend(tokens(0, n), nil)
	return keys
}

func TestDecodesBothEncodings(t *testing.T) {
	want := []Event{
		{Kind: BlockStored, Hashes: []uint64{math.MaxUint64, 2}, Tokens: []uint32{7, 8}, BlockSize: 1, Adapter: "sql", Salt: "pepper", Medium: "GPU"},
		{Kind: BlockRemoved, Hashes: []uint64{2}, Medium: "CPU"},
		{Kind: AllBlocksCleared},
	}
	extra := list{list{"sql", list{"image", 3}, "pepper"}, list{"sql"}}
	for _, payload := range [][]byte{
		batch(list{BlockStored, list{-1, 2}, nil, list{7, 8}, 1, 4, "GPU", "sql", extra, 0, object{"later": 1}}, list{BlockRemoved, list{2}, "CPU"}, list{AllBlocksCleared}),
		batch(
			object{"type": BlockStored, "block_hashes": list{uint64(math.MaxUint64), 2}, "parent_block_hash": 0, "token_ids": list{7, 8}, "block_size": 1,
				"medium": "GPU", "lora_id": 4, "lora_name": "sql", "extra_keys": extra, "later": list{1}},
			object{"type": BlockRemoved, "block_hashes": list{2}, "medium": "CPU"}, object{"type": AllBlocksCleared}),
	} {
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
	for _, payload := range [][]byte{{0x92, 0, 0xdd, 0xff, 0xff, 0xff, 0xff}, append([]byte{0x92}, bytes.Repeat([]byte{0x91}, 1<<20)...), batch(7), batch(object{})} {
		_, err := Decode(payload)
		require.Error(t, err)
	}
	rapid.Check(t, func(t *rapid.T) {
		payload := slices.Clone(whole)
		payload[rapid.IntRange(0, len(whole)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		f, cache := newFeed()
		f.batch(0, payload)
		require.LessOrEqual(t, len(cache.keys), 1)
	})
}

// TestCapturedPayloadsDecode reads each *.msgpack in the folder that GPUYARD_TEST_KV_PAYLOADS names, or else one of its own.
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
			t.Logf("%s: %s, %d blocks, %d tokens, adapter %q, salt %q", filepath.Base(path), e.Kind, len(e.Hashes), len(e.Tokens), e.Adapter, e.Salt)
			assert.Contains(t, []string{BlockStored, BlockRemoved, AllBlocksCleared}, e.Kind)
			if e.Kind == BlockStored {
				assert.Len(t, e.Tokens, len(e.Hashes)*e.BlockSize, path)
			}
		}
	}
}

// picture is what a feed has told its owner.
type picture struct {
	mu       sync.Mutex
	keys     map[prefix.Key]bool
	whole    bool
	problems []string
}

func newFeed() (*Feed, *picture) {
	p := &picture{keys: map[prefix.Key]bool{}}
	f := &Feed{Apply: p.apply, Problem: func(kind string, _ error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.problems = append(p.problems, kind)
	}}
	f.mirror.reset(false)
	return f, p
}

func (p *picture) apply(u Update) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.whole = u.Whole; u.Cleared {
		clear(p.keys)
	}
	for _, c := range u.Changes {
		if delete(p.keys, c.Key); c.Stored {
			p.keys[c.Key] = true
		}
	}
}

func (p *picture) is(keys ...prefix.Key) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(keys) == len(p.keys) && !slices.ContainsFunc(keys, func(k prefix.Key) bool { return !p.keys[k] })
}

func TestKeysDeriveFromTokensWhateverTheBlockSize(t *testing.T) {
	for _, size := range []int{1, 16, 24, 48} {
		f, cache := newFeed()
		for n := range 96 / size {
			var parent []byte
			if n > 0 {
				parent = []byte{byte(n - 1), 0xaa}
			}
			f.batch(uint64(n), batch(list{BlockStored, list{[]byte{byte(n), 0xaa}}, parent, tokens(n*size, size), size}))
		}
		assert.True(t, cache.is(keysOf("", "", 96)...) && cache.whole, "block size %d", size)
	}
	f, cache := newFeed()
	f.batch(0, batch(append(stored(0), "sql", list{list{"sql", "pepper"}})))
	assert.True(t, cache.is(keysOf("sql", "pepper", 16)...))
}

func TestRemovalsGapsAndRestarts(t *testing.T) {
	f, cache := newFeed()
	keys := keysOf("", "", 48)
	receive := func(sequence uint64, events ...any) { f.receive(t.Context(), sequence, batch(events...)) }
	receive(0, stored(0), stored(1), stored(2))
	receive(1, list{BlockRemoved, list{1}}, list{BlockRemoved, list{2}, "CPU"})
	assert.True(t, cache.is(keys[1], keys[2]), "a parent may go before its children, and another tier's copy does not count")
	receive(2, list{BlockRemoved, list{3}}, stored(0))
	assert.True(t, cache.is(keys[0], keys[1]) && cache.whole)

	receive(9, stored(2))
	assert.True(t, cache.is() && !cache.whole, "a gap may hide any removal")
	receive(10, stored(0), stored(1))
	receive(0, stored(0))
	assert.True(t, cache.is(keys[0]) && cache.whole, "a restart")
	receive(1, 7)
	assert.True(t, cache.is() && !cache.whole, "a batch that cannot be read is a gap")
	receive(2, stored(0), list{AllBlocksCleared})
	assert.True(t, cache.is() && cache.whole)
	assert.Equal(t, []string{ProblemGap, ProblemRestart, ProblemEncoding}, cache.problems)
}

func frame(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

func run(t *testing.T, f *Feed) {
	testkit.Go(t, func(ctx context.Context) error { f.Run(ctx); return nil })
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

func TestLateSubscriberCatchesUpByReplay(t *testing.T) {
	t.Parallel()
	publisher, replayer := zmq4.NewPub(t.Context()), zmq4.NewRouter(t.Context())
	defer publisher.Close()
	defer replayer.Close()
	require.NoError(t, publisher.Listen("tcp://127.0.0.1:0"))
	require.NoError(t, replayer.Listen("tcp://127.0.0.1:0"))
	go func() {
		for {
			ask, err := replayer.Recv()
			if err != nil && t.Context().Err() != nil {
				return
			}
			if len(ask.Frames) == 3 {
				for n := binary.BigEndian.Uint64(ask.Frames[2]); n <= 2; n++ {
					_ = replayer.SendMulti(zmq4.NewMsgFrom(ask.Frames[0], nil, frame(n), batch(stored(int(n)))))
				}
				_ = replayer.SendMulti(zmq4.NewMsgFrom(ask.Frames[0], nil, frame(math.MaxUint64), nil))
			}
		}
	}()
	f, cache := newFeed()
	f.Dial, f.Replay = "tcp://"+publisher.Addr().String(), "tcp://"+replayer.Addr().String()
	run(t, f)
	publishUntil(t, publisher, 2, stored(2), func() bool { return cache.is(keysOf("", "", 48)...) })
}

func TestLostPublisherEmptiesTheCacheAndIsFoundAgain(t *testing.T) {
	t.Parallel()
	for _, routerListens := range []bool{false, true} {
		f, cache := newFeed()
		endpoint := "tcp://" + testkit.FreeAddress(t)
		if f.Dial = endpoint; routerListens {
			f.Dial, f.Listen = "", endpoint
		}
		run(t, f)
		for range 2 {
			publisher := zmq4.NewPub(t.Context(), zmq4.WithDialerMaxRetries(-1))
			open := publisher.Listen
			if routerListens {
				open = publisher.Dial
			}
			require.NoError(t, open(endpoint))
			publishUntil(t, publisher, 0, stored(0), func() bool { return cache.is(keysOf("", "", 16)...) })
			_ = publisher.Close()
			require.Eventually(t, func() bool { return cache.is() }, testkit.Patience, 10*time.Millisecond)
		}
	}
}
