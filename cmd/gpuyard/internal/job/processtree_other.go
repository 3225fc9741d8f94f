//go:build !linux

package job

// Outside Linux only the command itself is known, not what it starts.

func becomeSubreaper() {}

func (*processTree) adoptOrphans() {}

func (*processTree) running() []process { return nil }

func (p process) refresh() (process, bool) { return p, false }

func suspended(int) bool { return false }

func findKeepers() []keeperProcess { return nil }
