package traffic

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// bailianBlockTokens is the size of a block in Qwen-Bailian's traces.
const bailianBlockTokens = 16

// jsonFormat reads Mooncake's traces and Qwen-Bailian's. They have the same keys, and Qwen-Bailian's also names each
// request's parent. Its timestamps are in seconds, and its blocks are smaller.
type jsonFormat struct {
	// notMooncake and notBailian are set by the first line that rules one out. A short prompt fits both.
	notMooncake bool
	notBailian  bool
}

// traceLine takes numbers however they are spelled: 512, 512.0 or "512".
type traceLine struct {
	Timestamp json.Number     `json:"timestamp"`
	Input     json.Number     `json:"input_length"`
	Output    json.Number     `json:"output_length"`
	Blocks    []json.Number   `json:"hash_ids"`
	Parent    json.RawMessage `json:"parent_chat_id"`
}

func (f *jsonFormat) add(trace *Trace, text sheet.Line) error {
	if strings.HasPrefix(text.Text, "[") {
		return errors.New("this is a JSON array, and a trace has one object a line: convert it with jq -c '.[]'")
	}
	var line traceLine
	if err := json.Unmarshal([]byte(text.Text), &line); err != nil {
		return fmt.Errorf(
			"%w; each line must be a JSON object with the numbers timestamp, input_length, output_length and hash_ids", err)
	}

	request, err := line.request()
	if err != nil {
		return err
	}
	if len(trace.Requests) == 0 && line.Parent == nil {
		f.notBailian = true
	}
	if err := f.checkBlocks(request); err != nil {
		return err
	}

	trace.Requests = append(trace.Requests, request)
	return nil
}

// checkBlocks holds the number of a prompt's ids to a size of block that the earlier lines allow.
// A last block that is not full may have an id or not.
func (f *jsonFormat) checkBlocks(r Request) error {
	fits := func(blockTokens int) bool {
		return r.Blocks != nil && len(r.Blocks) >= r.InputTokens/blockTokens && len(r.Blocks) <= blocksOf(r.InputTokens, blockTokens)
	}
	expected := bailianBlockTokens
	if f.notBailian {
		expected = BlockTokens
	}

	f.notMooncake = f.notMooncake || !fits(BlockTokens)
	f.notBailian = f.notBailian || !fits(bailianBlockTokens)
	if f.notMooncake && f.notBailian {
		return fmt.Errorf("hash_ids has %d ids, and %d tokens need %d: one for each %d tokens",
			len(r.Blocks), r.InputTokens, blocksOf(r.InputTokens, expected), expected)
	}
	return nil
}

func (f *jsonFormat) finish(trace *Trace) {
	if !f.notBailian {
		trace.BlockTokens = bailianBlockTokens
		for i := range trace.Requests {
			trace.Requests[i].TimestampMS *= 1000
			chain(trace.Requests[i].Blocks)
		}
	}

	if trace.Requests[0].TimestampMS > maxSpanMS {
		startAtZero(trace.Requests)
	}
}

// chain turns ids that each stand for one block's text into ids that stand for all the text up to there. An engine
// cannot reuse a block that follows other text.
func chain(ids []uint64) {
	var prefix uint64
	for i, id := range ids {
		prefix = rand.NewPCG(prefix, id).Uint64()
		ids[i] = prefix
	}
}

// request checks the line's numbers. The timestamp keeps the line's unit.
func (line traceLine) request() (r Request, err error) {
	r.TimestampMS = valueOf(line.Timestamp)
	if math.IsNaN(r.TimestampMS) || r.TimestampMS < 0 || r.TimestampMS > maxTimestampMS {
		return r, errors.New("timestamp must be given, in milliseconds from 0, or in seconds in Qwen-Bailian's format")
	}

	r.InputTokens, err = tokenCount(valueOf(line.Input), "input_length", 1)
	if err != nil {
		return r, err
	}
	r.OutputTokens, err = tokenCount(valueOf(line.Output), "output_length", 0)
	if err != nil {
		return r, err
	}
	r.OutputTokens = max(1, r.OutputTokens) // the end of a prefill always yields a token

	r.Blocks, err = blockIDs(line.Blocks)
	return r, err
}

// valueOf returns NaN for a number that is missing.
func valueOf(number json.Number) float64 {
	value, err := number.Float64()
	if err != nil {
		return math.NaN()
	}
	return value
}

// blockIDs reads the ids of a prompt's blocks, which may be signed or unsigned. It returns nil for a missing list.
func blockIDs(numbers []json.Number) ([]uint64, error) {
	if numbers == nil {
		return nil, nil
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
