// Package console tests the web console in Chromium, and `gpuyard top` on a terminal.
//
// With GPUYARD_TEST_SCREENSHOTS set to a folder, the test saves a picture of each page there: in the light theme, in
// the dark theme, and at a phone's width.
package console
