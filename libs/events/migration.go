package events

// Migration is a step of one workload's move between GPUs.
type Migration struct {
	Envelope
	// Node is the machine that the workload leaves.
	Node string `json:"node"`
	// MigrationID is shared by the steps of one move.
	MigrationID string `json:"migration_id"`
	// Step is proposed, started, done, failed, expired or measured.
	Step string `json:"step"`
	// Workload moves.
	Workload string `json:"workload"`
	// FromGPUID is the source.
	FromGPUID string `json:"from_gpu_id"`
	// ToGPUID is the target.
	ToGPUID string `json:"to_gpu_id"`
	// GrantID reserves the target.
	GrantID *string `json:"grant_id"`
	// Reason says why, in words.
	Reason string `json:"reason"`
	// PredictedGainPercent is the demand that the move should save, as a share of one GPU.
	PredictedGainPercent *float64 `json:"predicted_gain_percent"`
	// PredictedCostSeconds is the expected pause.
	PredictedCostSeconds *float64 `json:"predicted_cost_seconds"`
	// MeasuredGainPercent is set on the measured step.
	MeasuredGainPercent *float64 `json:"measured_gain_percent"`
}

func (m *Migration) route() (Type, string) { return TypeMigration, m.Node }
