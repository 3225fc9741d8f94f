// Package traffic makes requests for a router: from a recorded trace or from a
// seed, as numbers for the replay or as text over HTTP.
package traffic

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// BlockTokens is the size of the blocks that a trace names.
const BlockTokens = 512

// The limits of a trace.
const (
	maxLineBytes   = 1 << 20
	maxRequests    = 5_000_000
	maxTokens      = 10_000_000
	maxTimestampMS = 1e13
	maxSpanMS      = 366 * 24 * 3600 * 1000
)

// Request is one line of a trace in Mooncake's format.
type Request struct {
	TimestampMS  float64 `json:"timestamp"`
	InputTokens  int     `json:"input_length"`
	OutputTokens int     `json:"output_length"`
	// Blocks has an id for each block of the prompt. Equal ids mean equal text up to there.
	Blocks []uint64 `json:"hash_ids"`
}

// At is when the request arrives if the trace is played at the given speed.
func (r Request) At(speed float64) time.Duration {
	return time.Duration(r.TimestampMS / speed * float64(time.Millisecond))
}

// ReadTrace reads JSON Lines in UTF-8, and returns the requests in order of time.
// A trace stamped with Unix times is moved to start at 0.
func ReadTrace(in io.Reader) ([]Request, error) {
	var trace []Request
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLineBytes)
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		request, err := parseRequest(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if trace = append(trace, request); len(trace) > maxRequests {
			return nil, fmt.Errorf("the trace has over %d requests: split it", maxRequests)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w; a trace has one request a line, of at most 1 MiB", number, err)
	}
	return inOrder(trace)
}

func inOrder(trace []Request) ([]Request, error) {
	if len(trace) == 0 {
		return nil, errors.New("the trace has no requests")
	}
	slices.SortStableFunc(trace, func(a, b Request) int { return cmp.Compare(a.TimestampMS, b.TimestampMS) })
	if start := trace[0].TimestampMS; start > maxSpanMS {
		for i := range trace {
			trace[i].TimestampMS -= start
		}
	}
	if trace[len(trace)-1].TimestampMS > maxSpanMS {
		return nil, errors.New("the trace spans over a year: timestamps must be in milliseconds")
	}
	return trace, nil
}

func parseRequest(line []byte) (Request, error) {
	r := Request{TimestampMS: -1, OutputTokens: -1}
	if err := json.Unmarshal(line, &r); err != nil {
		return r, fmt.Errorf("%w; each line must be a JSON object with timestamp, input_length, output_length and hash_ids", err)
	}
	blocks := (r.InputTokens + BlockTokens - 1) / BlockTokens
	switch {
	case r.TimestampMS < 0 || r.TimestampMS > maxTimestampMS:
		return r, errors.New("timestamp must be given, in milliseconds from 0")
	case r.InputTokens < 1 || r.InputTokens > maxTokens:
		return r, fmt.Errorf("input_length must be given, from 1 to %d", maxTokens)
	case r.OutputTokens < 0 || r.OutputTokens > maxTokens:
		return r, fmt.Errorf("output_length must be given, from 0 to %d", maxTokens)
	case r.Blocks == nil || len(r.Blocks) > blocks || len(r.Blocks) < r.InputTokens/BlockTokens:
		return r, fmt.Errorf("hash_ids has %d ids, and %d tokens need %d: one for each %d tokens", len(r.Blocks), r.InputTokens, blocks, BlockTokens)
	}
	r.OutputTokens = max(1, r.OutputTokens) // the end of a prefill always yields a token
	return r, nil
}
