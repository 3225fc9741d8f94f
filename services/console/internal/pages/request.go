package pages

import "github.com/gpuyard/gpuyard/internal/query"

func (s *site) request(v *visit) error { return notFound("request", "") }

func explainMove(v *visit, db *query.DB, id string) ([]string, error) { return nil, nil }
