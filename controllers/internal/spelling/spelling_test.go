package spelling

import "testing"

func TestClosest(t *testing.T) {
	known := []string{"schedule", "enable", "keep", "override-namespaces"}
	for typed, want := range map[string]string{
		"schedule":            "schedule",
		"SCHEDULE":            "schedule",
		"shedule":             "schedule",
		"scédule":             "schedule",
		"enabled":             "enable",
		"Override_Namespaces": "override-namespaces",
		"o.v.e.r.r.i.d.e.ns":  "",
		"k-e-e-p":             "keep",
		"kept":                "",
		"scheduled-at":        "",
		"":                    "",
	} {
		if got := Closest(typed, known...); got != want {
			t.Errorf("Closest(%q) = %q, want %q", typed, got, want)
		}
	}
}
