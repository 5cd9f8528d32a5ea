import { blackBox } from "./black_box.ts";

blackBox("executable");
