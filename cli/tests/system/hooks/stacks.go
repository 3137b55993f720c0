// Calls malloc from goroutines whose stacks grow and move, which a return probe in Go code would
// not survive, and prints the objects.
package main

/*
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) void allocate_all(size_t size) {
    void *object = malloc(size);
    dprintf(1, "object %1$d %2$lu %3$zu\nobject %1$d %2$lu 0\n", gettid(), (uintptr_t)object, size);
    free(object);
}
*/
import "C"

import (
	"runtime"
	"sync"
)

func descend(depth int) {
	if depth%100 == 0 {
		C.allocate_all(C.size_t(1001 + depth))
		runtime.GC()
	}
	if depth > 0 {
		descend(depth - 1)
	}
}

func main() {
	var all sync.WaitGroup
	for i := 0; i < 4; i++ {
		all.Add(1)
		go func() { descend(1000); all.Done() }()
	}
	all.Wait()
}
