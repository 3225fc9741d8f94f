package units

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int64{
		"20GiB":               20 << 30,
		"20G":                 20 << 30,
		"20gi":                20 << 30,
		" 512\u00a0MiB ":      512 << 20,
		"1.5GB":               15e8,
		"0.1KiB":              103,
		"700":                 700,
		"010":                 10,
		"7 bytes":             7,
		"9223372036854775807": 1<<63 - 1,
	} {
		got, err := ParseSize(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}

	for text, cause := range map[string]string{
		"-1G":        "negative",
		"1.5":        "fractional",
		"9000000PiB": "limit",
		"1,5G":       "no size",
		"":           "no size",
		"G":          "no size",
	} {
		_, err := ParseSize(text)
		require.ErrorContains(t, err, cause, text)
	}
}

func TestWhatIsPrintedReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 1<<59).Draw(t, "size")
		back, err := ParseSize(FormatSize(size))
		require.NoError(t, err)
		require.InEpsilon(t, size, back, 0.06)

		span := time.Duration(rapid.Int64Range(1, 1e11).Draw(t, "ms")) * time.Millisecond
		spanBack, err := ParseSpan(FormatSpan(span))
		require.NoError(t, err)
		require.InEpsilon(t, span, spanBack, 0.1)
	})
}

func TestBothFormsOfASize(t *testing.T) {
	for _, c := range []struct {
		bytes int64
		full  string
		short string
	}{
		{bytes: 0, full: "0 B", short: "0 B"},
		{bytes: 85520809984, full: "79.6 GiB", short: "79.6 GiB"},
		{bytes: 143771 << 20, full: "140.4 GiB", short: "140 GiB"},
		{bytes: -143771 << 20, full: "-140.4 GiB", short: "-140 GiB"},
		{bytes: 1004 << 20, full: "1004 MiB", short: "1,004 MiB"},
		{bytes: 1280 << 20, full: "1.2 GiB", short: "1.3 GiB"},
		{bytes: 1<<30 - 1, full: "1 GiB", short: "1 GiB"},
		{bytes: 1 << 60, full: "1 EiB", short: "1 EiB"},
	} {
		require.Equal(t, c.full, FormatSize(c.bytes))
		require.Equal(t, c.short, FormatShortSize(float64(c.bytes)))
	}
}

func TestBothFormsOfASpan(t *testing.T) {
	for _, c := range []struct {
		span    time.Duration
		compact string
		spaced  string
	}{
		{span: 0, compact: "0s", spaced: "0s"},
		{span: 1500 * time.Millisecond, compact: "1.5s", spaced: "2s"},
		{span: 59600 * time.Millisecond, compact: "59s", spaced: "1m"},
		{span: 200 * time.Second, compact: "3m20s", spaced: "3m 20s"},
		{span: -200 * time.Second, compact: "-3m20s", spaced: "0s"},
		{span: time.Hour + 59*time.Second, compact: "1h", spaced: "1h"},
		{span: 52*time.Hour + time.Minute, compact: "2d4h", spaced: "2d 4h"},
	} {
		require.Equal(t, c.compact, FormatSpan(c.span))
		require.Equal(t, c.spaced, FormatSeconds(c.span.Seconds()))
	}

	require.Equal(t, "365000d", FormatSeconds(365000*day.Seconds()), "longer than a time.Duration can be")
}

func TestSpansAndTimes(t *testing.T) {
	zone := time.FixedZone("", 3600)
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, zone)
	for text, want := range map[string]string{
		"7d":                     "03-03 11:00",
		"90m":                    "03-10 09:30",
		"1h 30min":               "03-10 09:30",
		"1.5 Hours ago":          "03-10 09:30",
		"now":                    "03-10 11:00",
		"2026-03-01":             "02-28 23:00",
		"2026-03-01 08:30":       "03-01 07:30",
		"2026-03-01T08:30:00Z":   "03-01 08:30",
		"2026-03-01 08:30:00+00": "03-01 08:30",
	} {
		got, err := ParseTime(text, now)
		require.NoError(t, err, text)
		require.Equal(t, want, got.UTC().Format("01-02 15:04"), text)
	}

	for _, text := range []string{"", "5", "-1h", "1 fortnight", "999999d", fmt.Sprintf("1%0400ds", 0)} {
		_, err := ParseSpan(text)
		require.Error(t, err, text)
	}
}
