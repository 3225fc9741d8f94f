// Package upgrade tests that what each release stored still opens, whole. Each folder in testdata is one release's,
// and is never changed. To add one:
//
//	GPUYARD_FIXTURE=NAME go test ./e2e/upgrade -run TestWriteFixture -tags fixture
package upgrade
