//go:build !linux

package job

// Outside Linux only the command itself is known, not what it starts.

func (*processTree) adoptOrphans() {}

func (*processTree) running() []int { return nil }
