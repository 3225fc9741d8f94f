package smilog

import (
	"fmt"
	"regexp"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// These are the next steps for a log that is not read.
const (
	nvidiaAdvice = "log with nvidia-smi --query-gpu=timestamp,uuid,name,utilization.gpu,memory.used,memory.total," +
		"power.draw,temperature.gpu --format=csv -l 10"
	amdAdvice     = "log with amd-smi metric --usage --mem-usage --power --temperature --csv --watch 10"
	dcgmAdvice    = "import dcgm-exporter's history with --prometheus"
	rewriteAdvice = "rewrite it as CSV under the header timestamp,index,utilization.gpu [%],memory.used [MiB]"
)

// unreadForms are the logs that people have and that no form reads. The first whose sign a line shows names the log.
var unreadForms = []struct {
	name   string
	sign   *regexp.Regexp
	advice string
}{
	{"nvidia-smi's XML", regexp.MustCompile(`<nvidia_smi_log`), nvidiaAdvice},
	{"the output of nvidia-smi -q", regexp.MustCompile(`=NVSMI LOG=|^Attached GPUs +:`), nvidiaAdvice},
	{"the output of nvidia-smi stats", regexp.MustCompile(`^\d+, *(pwrDraw|gpuUtil|memUtil) *,`), nvidiaAdvice},
	{"the output of nvidia-smi vgpu", regexp.MustCompile(`\| +vGPU ID +Name`), nvidiaAdvice},
	{"the output of nvitop", regexp.MustCompile(`NVITOP \d|/gpu:\d+/gpu_utilization`), nvidiaAdvice},
	{"the output of gpustat", regexp.MustCompile(`^\[\d+\] .*\|.*\d+ */ *\d+ MB`), nvidiaAdvice},
	{"the output of dcgmi dmon", regexp.MustCompile(`^# ?Entity +[A-Z]`), dcgmAdvice + ", or " + nvidiaAdvice},
	{"a page of dcgm-exporter's metrics", regexp.MustCompile(`^DCGM_FI_\w+\{`), dcgmAdvice},
	{"the output of rocm-smi", regexp.MustCompile(`ROCm System Management|Concise Info|^GPU\[\d+\]\s+:|GPU use \(%\)|^card\d+,`), amdAdvice},
	{"amd-smi's output for a terminal", regexp.MustCompile(`AMD-SMI \d|GFX_ACTIVITY:|\bGPU\b.* (GFX%|GFX_UTIL|GPU_TEMP) `), amdAdvice},
	{"amd-smi's JSON", regexp.MustCompile(`"(gfx_activity|hotspot_temperature)":`), amdAdvice},
	{"the output of tegrastats", regexp.MustCompile(`\bRAM \d+/\d+MB`), ""},
	{"the output of hl-smi", regexp.MustCompile(`HL-SMI Version`), ""},
	{"JSON", regexp.MustCompile(`^\s*(\[?\{\s*"|"[\w.]+": )`), ""},
}

// nameUnreadForm returns an error that names the log's form, or nil if it is none of unreadForms.
func nameUnreadForm(head []sheet.Line) error {
	for _, unread := range unreadForms {
		for _, l := range head {
			if !unread.sign.MatchString(l.Text) {
				continue
			}

			advice := rewriteAdvice
			if unread.advice != "" {
				advice = unread.advice + "; to keep this log, " + rewriteAdvice
			}
			return fmt.Errorf("line %d shows that this is %s, which import does not read: %s", l.Number, unread.name, advice)
		}
	}
	return nil
}
