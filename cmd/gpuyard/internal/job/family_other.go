//go:build !linux

package job

// Outside Linux only the command itself is known, not what it starts.

func (*family) adoptOrphans() {}

func (*family) living() []int { return nil }
