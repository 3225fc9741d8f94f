package demo

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneEngineAddressGivesTheOthersTheNextPorts(t *testing.T) {
	config, err := Config{EngineListen: []string{"[::1]:8101"}}.withDefaults()
	require.NoError(t, err)
	assert.Equal(t, []string{"[::1]:8101", "[::1]:8102", "[::1]:8103", "[::1]:8104"}, config.EngineListen)
}

func TestAWrongConfigIsRefused(t *testing.T) {
	assert.NoError(t, Config{History: maxHistory}.Check())
	assert.ErrorContains(t, Config{History: maxHistory + time.Second}.Check(), "--history")
	assert.ErrorContains(t, Config{EngineListen: []string{"8101"}}.Check(), "--engine-listen")
	assert.ErrorContains(t, Config{EngineListen: []string{"127.0.0.1:0"}}.Check(), "--engine-listen")
	assert.ErrorContains(t, Run(t.Context(), Config{}), "NATS")
}
