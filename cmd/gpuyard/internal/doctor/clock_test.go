package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClockSkewLeavesOutTheRoundTrip(t *testing.T) {
	asked := time.Unix(1e9, 0)
	answered := asked.Add(3 * time.Second)

	for offset, want := range map[time.Duration]string{
		2 * time.Second:  "ok within a second of NATS",
		6 * time.Second:  "warn 3s behind NATS",
		-2 * time.Second: "warn 2s ahead of NATS",
		-time.Hour:       "fail 1h ahead of NATS",
	} {
		check := checkClock("NATS", asked, answered, asked.Add(offset))
		assert.Contains(t, string(check.Status)+" "+check.Detail, want)
	}
}
