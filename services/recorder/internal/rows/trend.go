package rows

import (
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

func (b *Batch) addTrend(t *events.Trend) {
	w := &b.blocksFor(&t.Envelope).trends
	for i := range t.Series {
		b.samples.addSeries(t, &t.Series[i])
	}
	b.encodeSamples(w, t.TimeUnixUS, blocks.Series)
	w.WriteEvent(t.TimeUnixUS, ID(&t.Envelope))
}
