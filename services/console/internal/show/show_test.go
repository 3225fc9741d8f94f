package show

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFormats(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Or((*float64)(nil), Percent), Dash},
		{Or(new(math.NaN()), Percent), Dash},
		{Or(new(0.0), Percent), "0%"},
		{Text(new("")), Dash},
		{Number(-0.001), "0"},
		{Number(12.54), "12.5"},
		{Number(1204.4), "1,204"},
		{Bytes(85520809984), "79.6 GiB"},
		{Watts(12345), "12.3 kW"},
		{Millis(1250), "1.25 s"},
		{Seconds(200), "3m 20s"},
		{Seconds(86400), "1d"},
		{Count(1, "GPU") + ", " + Count(1024, "GPU"), "1 GPU, 1,024 GPUs"},
		{ShortWorkload("pod:ml/chat/0"), "chat/0"},
		{ShortWorkload("docker:ana/web@0123abcd"), "web"},
		{ShortWorkload("slurm:speech/40112"), "speech/40112"},
		{Number(0.001), "<0.01"},
		{ShortWorkload("odd"), "odd"},
	} {
		assert.Equal(t, c.want, c.got)
	}
}
