_target_: riskbench.analyses.genetics.Genetics
genotypes: null
samples: null
ref_first: false
array: null
engine: plink2
signatures: null
exclude: null
covariates: []
rank_normalise: true
allow_prs: false
min_maf: 0.01
min_info: 0.7
threshold: 5e-8
lead_distance: 500000
min_cases: 50
genes: null

ld_scores: null
ld_weights: null
diseases: null
prevalences: null

exome: null
annotations: null
sets: null
masks: null
check_genes: []
check_mask: null
check_maf: 0.01

plink2: plink2
regenie: regenie
ldsc: ldsc.py
plink2_options: []
regenie_options: []
threads: null
folder: null
