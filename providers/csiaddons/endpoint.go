package csiaddons

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A Pod's name may hold dots, and a namespace's may not.
var podEndpoint = regexp.MustCompile(`^pod://([a-z0-9][-a-z0-9.]*)\.([a-z0-9][-a-z0-9]*):([0-9]{1,5})$`)

type endpoint struct {
	pod, namespace string
	port           uint16
}

func parseEndpoint(text string) (endpoint, error) {
	if match := podEndpoint.FindStringSubmatch(text); match != nil {
		if port, err := strconv.ParseUint(match[3], 10, 16); err == nil && port > 0 {
			return endpoint{pod: match[1], namespace: match[2], port: uint16(port)}, nil
		}
	}
	return endpoint{}, fmt.Errorf("its endpoint %.300q is not pod://POD.NAMESPACE:PORT", text)
}

var notInLeaseName = regexp.MustCompile(`[^a-zA-Z0-9-]`)

// leaseForm spells a driver's or a Pod's name as the sidecars' leader election does.
func leaseForm(name string) string {
	name = notInLeaseName.ReplaceAllString(name, "-")
	if strings.HasSuffix(name, "-") {
		return name + "X"
	}
	return name
}
