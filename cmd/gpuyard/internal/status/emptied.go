package status

import (
	"fmt"
	"strings"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/render"
)

// maxEmptiedNames bounds the nodes that the line names.
const maxEmptiedNames = 8

// describeEmptied has a line if the planner has emptied any of the GPUs.
func describeEmptied(nodes []*fleet.Node) []part {
	var gpus int64
	var names []string
	for _, node := range nodes {
		if node.Emptied {
			names = append(names, node.Name)
		}
		for _, gpu := range node.GPUs {
			if gpu.Emptied && gpu.ParentGPUID == nil {
				gpus++
			}
		}
	}
	if gpus == 0 {
		return nil
	}

	detail := render.CountOf(gpus, "GPU") + ", which admission fills last"
	if more := len(names) - maxEmptiedNames; more > 0 {
		names = append(names[:maxEmptiedNames], fmt.Sprint(more, " more"))
	}
	if len(names) > 0 {
		detail += "; whole nodes: " + strings.Join(names, ", ")
	}
	return []part{{name: "emptied", state: ok, detail: detail}}
}
