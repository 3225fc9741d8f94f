package traffic

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const (
	azureHeader    = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
	burstGPTHeader = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
)

func readTrace(t require.TestingT, text string) Trace {
	trace, err := ReadTrace(strings.NewReader(text))
	require.NoError(t, err, text)
	return trace
}

func bailianLine(seconds float64, tokens int, ids string) string {
	return fmt.Sprintf(`{"chat_id":1,"parent_chat_id":-1,"timestamp":%v,"input_length":%d,"output_length":5,"hash_ids":[%s]}`+"\n",
		seconds, tokens, ids)
}

func TestMooncakesTrace(t *testing.T) {
	const (
		later   = `{"timestamp":1800000000020,"input_length":600.0,"output_length":0,"hash_ids":[1,2],"other":1}`
		earlier = `{"timestamp":1800000000000,"input_length":"5","output_length":2,"hash_ids":[3]}`
	)
	assert.Equal(t, Trace{BlockTokens: 512, Requests: []Request{
		{TimestampMS: 0, InputTokens: 5, OutputTokens: 2, Blocks: []uint64{3}},
		{TimestampMS: 20, InputTokens: 600, OutputTokens: 1, Blocks: []uint64{1, 2}},
	}}, readTrace(t, "// a note\n"+later+"\r\n\r"+earlier))

	withParents := readTrace(t, bailianLine(0, 5, "3")+bailianLine(20, 600, "1,2"))
	assert.Equal(t, 512, withParents.BlockTokens, "the number of ids settles the format")
	assert.Equal(t, 20.0, withParents.Requests[1].TimestampMS)
}

func TestBailiansPromptsShareOnlyTheirCommonStart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prompts := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 2), 1, 5), 2, 4).Draw(t, "prompts")
		var text string
		for i, ids := range prompts {
			list := strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
			text += bailianLine(2.5*float64(i), 16*len(ids)-rapid.IntRange(0, 15).Draw(t, "short"), list)
		}

		trace := readTrace(t, text)

		require.Equal(t, 16, trace.BlockTokens)
		require.Equal(t, 2500.0, trace.Requests[1].TimestampMS)
		for i, id := range trace.Requests[0].Blocks {
			for j, other := range trace.Requests[1].Blocks {
				require.Equal(t, slices.Equal(prompts[0][:i+1], prompts[1][:j+1]), id == other)
			}
		}
	})
}

func TestCSVTracesGiveTheirRequestsBackHoweverTheyAreSaved(t *testing.T) {
	start := time.Date(2024, 5, 13, 23, 59, 50, 0, time.UTC)
	azure := func(header, layout, rest string) func(time.Duration) (string, string) {
		return func(at time.Duration) (string, string) { return header, start.Add(at).Format(layout) + rest }
	}
	// Each returns a header, and the format of a row, which takes the tokens in and out.
	writers := []func(at time.Duration) (header, row string){
		azure(azureHeader, "2006-01-02 15:04:05.0000000", ",%d,%d\n"),
		azure(azureHeader, "2006-01-02 15:04:05.999999-07:00", ",%d.0,%d.0\r\n"),
		azure("TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n", time.RFC3339Nano, ",2,%d,%d\n"),
		azure("A week\n\nTimestamp;Context Tokens;Generated Tokens;\n", "02.01.2006 15:04:05,000", ";%d;%d;\r;;;\r"),
		azure("# TIMESTAMP\tContextTokens\tGeneratedTokens\n", `"1/2/06 3:04:05.000 PM"`, "\t\"%d\"\t%dE+00\n"),
		func(at time.Duration) (string, string) {
			return burstGPTHeader, fmt.Sprint(5+at.Seconds(), ",GPT-4,%d,%d,0,API log\n")
		},
		func(at time.Duration) (string, string) {
			return "Timestamp;Session ID;Elapsed time;Model;Request tokens;Response tokens\n",
				strings.Replace(fmt.Sprintf("%.2f", 19440110+at.Seconds()), ".", ",", 1) + `;;4;"a;b";%d;%d` + "\n"
		},
	}

	rapid.Check(t, func(t *rapid.T) {
		write := writers[rapid.IntRange(0, len(writers)-1).Draw(t, "writer")]
		var text string
		var want []Request
		var at time.Duration
		for i := range rapid.IntRange(1, 8).Draw(t, "requests") {
			request := Request{
				TimestampMS:  float64(at.Milliseconds()),
				InputTokens:  rapid.IntRange(1, 9000).Draw(t, "input"),
				OutputTokens: rapid.IntRange(1, 9000).Draw(t, "output"),
			}
			header, row := write(at)
			if i == 0 || i == 5 && !strings.HasPrefix(header, "A week") { // Two files were joined.
				text += header
			}
			text += fmt.Sprintf(row, request.InputTokens, request.OutputTokens)
			want = append(want, request)
			at += time.Duration(rapid.IntRange(0, 40).Draw(t, "quarters")) * time.Second / 4
		}

		trace := readTrace(t, text)

		seen := map[uint64]bool{}
		for i, request := range trace.Requests {
			require.Len(t, request.Blocks, (request.InputTokens+511)/512)
			for _, id := range request.Blocks {
				require.False(t, seen[id], "no block is shared")
				seen[id] = true
			}
			trace.Requests[i].Blocks = nil
		}
		require.Equal(t, Trace{Requests: want, BlockTokens: 512}, trace, text)
	})
}

func TestFailedRequestsAreLeftOutAndCounted(t *testing.T) {
	burstGPT := readTrace(t, burstGPTHeader+"1,m,0,0,0,API log\n2,m,9,0,9,API log\n3,m,9,4,13,API log\n")
	assert.Equal(t, 2, burstGPT.Failed)
	assert.Len(t, burstGPT.Requests, 1)

	azure := readTrace(t, azureHeader+"2024-05-13 10:00:00,9,0\n")
	assert.Equal(t, 1, azure.Requests[0].OutputTokens)
}

func TestRefusalsNameTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"[{}]":                     "jq -c",
		"\n":                       "no requests",
		"time,length\n1,2":         "Azure's header",
		strings.Repeat("x\n", 99):  "line 21: no header",
		`{"input_length":1}`:       "timestamp",
		`{"timestamp":0}`:          "input_length",
		strings.Repeat("x", 2<<20): "longer than 1 MiB",

		`{"timestamp":0,"input_length":1,"hash_ids":[1]}`:                      "output_length",
		`{"timestamp":0,"input_length":1,"output_length":1}`:                   "hash_ids has 0 ids",
		`{"timestamp":0,"input_length":32,"output_length":1,"hash_ids":[1,2]}`: "one for each 512",
		bailianLine(0, 32, "1,2") + bailianLine(1, 64, "1"):                    "line 2: hash_ids has 1 ids, and 64 tokens need 4",

		azureHeader + "15:46.7,1,1":                           "yyyy-mm-dd",
		azureHeader + "13.05.2024 10:00,1,1":                  "yyyy-mm-dd",
		azureHeader + "05/06/2024 10:00:00,1,1":               "only one way",
		azureHeader + "2024-05-13 10:00:00,1.5,1":             "ContextTokens must be given",
		azureHeader + "2024-05-13 10:00:00,1,000,1":           "it has 4 values",
		burstGPTHeader + "#DIV/0!,m,1,1,2,API log":            "line 2: the timestamp",
		burstGPTHeader + "0,m,1,1\n40000000,m,1,1":            "over a year",
		"Timestamp;Request tokens;Response tokens\n1;1.000;1": "two ways",
	} {
		_, err := ReadTrace(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func FuzzReadTrace(f *testing.F) {
	f.Add(azureHeader + "2024-05-13 10:00:00.5,1000,10\n2024-05-13 10:00:00,600,1\n")
	f.Add(burstGPTHeader + "1,m,1000,10,1010,API log\n")
	f.Add(bailianLine(0, 40, "1,2,3") + bailianLine(2.5, 9, "1"))

	f.Fuzz(func(t *testing.T, text string) {
		trace, err := ReadTrace(strings.NewReader(text))
		if err != nil {
			return
		}

		var previous time.Duration
		for _, request := range trace.Requests {
			require.GreaterOrEqual(t, request.At(1), previous)
			require.Positive(t, min(request.InputTokens, request.OutputTokens))
			require.InDelta(t, request.InputTokens/trace.BlockTokens, len(request.Blocks), 1)
			previous = request.At(1)
		}
	})
}
