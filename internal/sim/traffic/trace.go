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
	"math"
	"slices"
	"strconv"
	"strings"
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
	TimestampMS  float64
	InputTokens  int
	OutputTokens int
	// Blocks has an id for each block of the prompt. Equal ids mean equal text up to there.
	Blocks []uint64
}

// At is when the request arrives if the trace is played at the given speed.
func (r Request) At(speed float64) time.Duration {
	return time.Duration(r.TimestampMS / speed * float64(time.Millisecond))
}

// ReadTrace reads JSON Lines in UTF-8, and returns the requests in order of time.
// A trace stamped with Unix times is moved to start at 0.
func ReadTrace(in io.Reader) ([]Request, error) {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLineBytes)
	lines.Split(scanLines)

	var trace []Request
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
		trace = append(trace, request)
		if len(trace) > maxRequests {
			return nil, fmt.Errorf("the trace has over %d requests: split it", maxRequests)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w; a trace has one request a line, of at most 1 MiB", number, err)
	}

	return inOrder(trace)
}

// inOrder sorts a trace by time, and moves one that is stamped with Unix times to start at 0.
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

// scanLines is like bufio.ScanLines, but also ends a line at a lone carriage return.
func scanLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// traceLine takes numbers however they are spelled: 512, 512.0 or "512".
type traceLine struct {
	Timestamp json.Number   `json:"timestamp"`
	Input     json.Number   `json:"input_length"`
	Output    json.Number   `json:"output_length"`
	Blocks    []json.Number `json:"hash_ids"`
}

// parseRequest reads and checks one line, which must not be empty.
func parseRequest(text []byte) (r Request, err error) {
	if text[0] == '[' {
		return r, errors.New("this is a JSON array, and a trace has one object a line: convert it with jq -c '.[]'")
	}
	var line traceLine
	if err := json.Unmarshal(text, &line); err != nil {
		return r, fmt.Errorf(
			"%w; each line must be a JSON object with the numbers timestamp, input_length, output_length and hash_ids", err)
	}

	r.TimestampMS, err = line.Timestamp.Float64()
	if err != nil || r.TimestampMS < 0 || r.TimestampMS > maxTimestampMS {
		return r, errors.New("timestamp must be given, in milliseconds from 0")
	}

	r.InputTokens, err = tokenCount(line.Input, "input_length", 1)
	if err != nil {
		return r, err
	}
	r.OutputTokens, err = tokenCount(line.Output, "output_length", 0)
	if err != nil {
		return r, err
	}
	r.OutputTokens = max(1, r.OutputTokens) // the end of a prefill always yields a token

	r.Blocks, err = blockIDs(line.Blocks, r.InputTokens)
	return r, err
}

// tokenCount reads the named count of tokens.
func tokenCount(number json.Number, name string, least float64) (int, error) {
	n, err := number.Float64()
	if err != nil || n < least || n > maxTokens || n != math.Trunc(n) {
		return 0, fmt.Errorf("%s must be given, as a whole number from %v to %d", name, least, maxTokens)
	}
	return int(n), nil
}

// blockIDs reads the ids of a prompt's blocks, which may be signed or unsigned.
// A last block that is not full may have an id or not.
func blockIDs(numbers []json.Number, tokens int) ([]uint64, error) {
	least := tokens / BlockTokens
	most := (tokens + BlockTokens - 1) / BlockTokens
	if numbers == nil || len(numbers) > most || len(numbers) < least {
		return nil, fmt.Errorf("hash_ids has %d ids, and %d tokens need %d: one for each %d tokens",
			len(numbers), tokens, most, BlockTokens)
	}

	ids := make([]uint64, len(numbers))
	for i, number := range numbers {
		digits, negative := strings.CutPrefix(strings.TrimSuffix(string(number), ".0"), "-")
		id, err := strconv.ParseUint(digits, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("hash_ids must be whole numbers of 64 bits, and %.40q is not", number)
		}

		if negative {
			id = -id
		}
		ids[i] = id
	}
	return ids, nil
}
