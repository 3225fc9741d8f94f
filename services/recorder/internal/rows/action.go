package rows

import (
	"cmp"

	"github.com/gpuyard/gpuyard/libs/events"
)

func checkAction(a *events.Action) error {
	return cmp.Or(checkName("kind", string(a.Kind)), checkName("outcome", string(a.Outcome)))
}

func (b *Batch) addAction(a *events.Action) {
	w := &b.actions
	w.Row()
	w.Time("time", a.TimeUnixUS)
	w.Bool("simulated", a.Simulated)

	w.Text("node", a.Node)
	w.OptionalText("gpu_id", a.GPUID)
	w.Text("kind", string(a.Kind))
	w.Text("outcome", string(a.Outcome))
	w.Text("actor", a.Actor)
	w.OptionalText("workload", a.Workload)
	w.Text("reason", a.Reason)
	w.OptionalText("detail", a.Detail)
}
