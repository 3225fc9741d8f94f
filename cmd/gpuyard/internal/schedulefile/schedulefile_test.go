package schedulefile

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/schedule"
)

// These are the same schedule. The YAML spells its sizes in every form that is allowed.
const (
	asJSON = `{"attempt_wide_fixed_bytes": 100,
 "producer_occurrences": [
  {"occurrence_id": "scan#0", "execution_scope_fingerprint": "scope-a",
   "isolated_peak_bytes": 600, "retained_output_bytes": 200},
  {"occurrence_id": "embed#0", "execution_scope_fingerprint": "scope-b",
   "isolated_peak_bytes": 900, "retained_output_bytes": 300}],
 "consumer_scope_fingerprint": "scope-join", "consumer_additional_peak_bytes": 250}`
	asYAML = `---
# two stages and a join
attempt_wide_fixed_bytes: 1e2
producer_occurrences:
  - &scan
    occurrence_id: scan#0
    execution_scope_fingerprint: scope-a
    isolated_peak_bytes: 0.6 kB
    retained_output_bytes: 200.0

  - {<<: *scan, occurrence_id: "embed#0", execution_scope_fingerprint: scope-b,
     isolated_peak_bytes: 9_00, retained_output_bytes: 300B}
consumer_scope_fingerprint: scope-join
consumer_additional_peak_bytes: "250"
`
)

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "job")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{asJSON, asYAML} {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)

		for _, saved := range []string{
			text,
			"\ufeff" + text,
			strings.ReplaceAll(text, "\n", "\r\n"),
			utf16,
			"\n\n" + text + "\n\x1a",
			"```text\n// pasted\n" + strings.Replace(text, ": ", ":\u00a0", 1) + "\n```\n",
		} {
			projection, err := Compose(save(t, saved), false)
			require.NoError(t, err)
			assert.Equal(t, "composed-schedule-fnv1a64:1b0ed9120b1e10f1", projection.Fingerprint())
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	with := func(old, mistake string) string { return strings.Replace(asJSON, old, mistake, 1) }

	for _, c := range []struct{ text, want string }{
		{
			text: with("retained", "retaind"),
			want: `line 4: producer_occurrences[0]."retaind_output_bytes" is no key of a schedule: ` +
				`did you mean retained_output_bytes?`,
		},
		{
			text: with("900", "-900"),
			want: `line 6: producer_occurrences[1].isolated_peak_bytes: the size "-900" is negative`,
		},
		{text: with("250", "250.5"), want: `consumer_additional_peak_bytes: the size "250.5" is a fractional`},
		{text: with("250", "25e-1"), want: `the size "25e-1" is a fractional`},
		{text: with("embed#0", "scan#0"), want: `occurrence_id "scan#0" repeats`},
		{text: with("100,", `100, "attempt_wide_fixed_bytes": 1,`), want: "attempt_wide_fixed_bytes is given twice"},
		{text: with("100", "null"), want: "attempt_wide_fixed_bytes: it has no"},
		{text: with(`"isolated_peak_bytes": 600,`, ""), want: "[0].isolated_peak_bytes is missing"},
		{text: with("100", "9223372036854775808"), want: "over the limit of 8 EiB"},
		{text: with("100", "9223372036854775807"), want: "overflow"},
		{
			text: with("{", `{"attempt_id": "a", "device_ordinal": 0, "grant_id": "g", "grant_bytes": 1199,`),
			want: "below complete_peak_bytes",
		},
		{text: asJSON[:150], want: "neither JSON nor YAML"},
		{text: asYAML + asYAML, want: "one schedule in a file"},
		{text: "\n", want: "the file is empty"},
		{text: "[]", want: "the schedule must be an object"},
		{text: strings.Repeat("[", 99) + strings.Repeat("]", 99), want: "nests deeper than"},
		{text: "&loop {<<: *loop}", want: "inside the value that it names"},
		{text: asJSON + strings.Repeat(" ", 1<<20), want: "over the limit of 1 MiB"},
	} {
		_, err := Compose(save(t, c.text), false)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestVerifyNeedsAWholeProjectionAndLoadChecksOne(t *testing.T) {
	_, err := Verify(save(t, asJSON))
	require.ErrorContains(t, err, "fingerprint is missing")

	projection, err := Load(save(t, asJSON))
	require.NoError(t, err)
	composed, err := json.Marshal(projection.Record())
	require.NoError(t, err)
	edited := save(t, strings.Replace(string(composed), "900", "800", 1))

	_, err = Load(edited)
	require.ErrorContains(t, err, "stage_peak_bytes (embed#0) is 1200, but the inputs give 1100")

	projection, err = Compose(edited, false)
	require.NoError(t, err)
	assert.EqualValues(t, 1100, projection.PeakBytes())
}

func TestWhatComposePrintsIsReadBackUnchanged(t *testing.T) {
	text := rapid.StringMatching(`[\pL\pN\pP\pS ]{1,12}`)
	size := rapid.Int64Range(0, 1<<60)
	path := save(t, "")

	rapid.Check(t, func(t *rapid.T) {
		plan := schedule.Plan{FixedBytes: size.Draw(t, "fixed"), ConsumerScope: text.Draw(t, "scope")}
		for _, id := range rapid.SliceOfNDistinct(text, 0, 4, rapid.ID).Draw(t, "ids") {
			plan.Producers = append(plan.Producers, schedule.Producer{
				ID:                  id,
				IsolatedPeakBytes:   size.Draw(t, "peak"),
				RetainedOutputBytes: size.Draw(t, "kept"),
			})
		}
		projection, err := schedule.Compose(plan)
		require.NoError(t, err)

		printed, err := json.MarshalIndent(projection.Record(), "", "\t")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, printed, 0o600))

		read, err := Verify(path)
		require.NoError(t, err)
		require.Equal(t, projection.Record(), read.Record())
	})
}

func TestChartMarksThePeak(t *testing.T) {
	for reorder, want := range map[bool]string{
		false: `embed#0 .* 1.2 KiB +░{3}▒{7}█{30} ← peak`,
		true:  `(?s)embed#0.*scan#0.*peak 1000 B`,
	} {
		projection, err := Compose(save(t, asJSON), reorder)
		require.NoError(t, err)

		var chart strings.Builder
		require.NoError(t, Chart(&chart, projection))
		assert.Regexp(t, want, chart.String())
	}
}
