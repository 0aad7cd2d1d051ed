package conformance

var CheckStatic = checkStatic
