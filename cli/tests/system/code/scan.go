package main

import "os"

func main() {
	all := make([][16]int, 40000)
	sum := 0
	for i := range all {
		all[i][0] = i
	}
	for pass := 0; pass < 3; pass++ {
		for i := range all {
			sum += all[i][0] // the line of the scan
		}
	}
	os.Exit(sum % 2)
}
