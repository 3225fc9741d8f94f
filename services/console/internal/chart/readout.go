package chart

import (
	"encoding/json"
	"math"
	"strings"
)

// readout is what the page's script shows when the reader points at a chart. Its times are in Unix milliseconds.
// Its values are already text, so that the script formats nothing but the time.
type readout struct {
	From   int64         `json:"from"`
	To     int64         `json:"to"`
	Step   int64         `json:"step"`
	Series []readoutLine `json:"series"`
	Marks  []readoutMark `json:"marks,omitempty"`
}

// readoutLine is a Series in a readout.
type readoutLine struct {
	Name  string `json:"name"`
	Style string `json:"style"`
	// Values are joined by "|", which keeps the HTML attribute free of escaped quotes. An empty one is unmeasured.
	Values string `json:"values"`
}

// readoutMark is a Mark in a readout.
type readoutMark struct {
	At    int64  `json:"at"`
	Kind  string `json:"kind"`
	Label string `json:"label"`
}

// readout returns the chart's readout as JSON.
func (c Chart) readout() string {
	data := readout{From: c.From.UnixMilli(), To: c.To.UnixMilli(), Step: c.Step.Milliseconds()}

	for _, series := range c.Series {
		texts := make([]string, len(series.Values))
		for i, value := range series.Values {
			if !math.IsNaN(value) {
				texts[i] = c.Unit.Format(value)
			}
		}
		line := readoutLine{Name: series.Name, Style: series.Style, Values: strings.Join(texts, "|")}
		data.Series = append(data.Series, line)
	}

	for _, mark := range c.placeMarks() {
		data.Marks = append(data.Marks, readoutMark{At: mark.Time.UnixMilli(), Kind: mark.Kind, Label: mark.Label})
	}

	encoded, _ := json.Marshal(data) // Strings and integers always encode.
	return string(encoded)
}
