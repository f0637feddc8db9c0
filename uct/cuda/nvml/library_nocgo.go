//go:build !cgo

package nvml

func (m *Machine) queryNVML() {
	m.Missing = append(m.Missing, MissingSource{"NVML", "this program was built without cgo",
		"build it with CGO_ENABLED=1 to see free memory and NVLinks"})
}
